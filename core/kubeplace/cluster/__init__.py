"""All talk with the API server: a thin JSON client, the watch cache, and the claim protocol.

The `kubernetes` library finds and refreshes credentials. Its model classes and its informer are not used:
they decode every field of every object, and the informer is not ordered with the event loop, which
verifying a claim at its own event relies on.
"""
