"""The console's pages and the visibility API, which give the advisor's answers to whoever may see them.

The advisor needs a snapshot that stands still, takes seconds to load one of a large cluster, and changes it
while it works. So the server keeps only the objects' JSON, loads a snapshot in a process of its own from time
to time, and forks that process for each question. A mirror that follows each event, as the extender's does,
would be fresher, but then every question would stall the watches, and one tenant's could stall all others.
"""
