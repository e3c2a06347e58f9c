"""The web console and the visibility API, both answered from one cache of the cluster."""
