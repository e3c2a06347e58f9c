"""Readers that turn what vendors' tools and plugins say into `Card`s, and the way from cards to providers.

A reader takes text or objects that somebody else has fetched, so the agent, the operator and the CLI share
it. What a source does not say is None, never zero. What cannot be read is an InputError that names it.
"""
