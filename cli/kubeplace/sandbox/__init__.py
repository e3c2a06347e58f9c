"""A real control plane on loopback, without root or Docker.

One supervisor process owns etcd, the API server, the controller manager, two schedulers, the extender and
the operator, and stands in for the kubelets. It stops when told to, or when whoever started it goes away
without saying that it may stay.
"""
