"""Ready-made policies."""

from kubeplace.policy.connections import Connections
from kubeplace.policy.delivery import Delivery
from kubeplace.policy.devices import FreeDevices
from kubeplace.policy.fragmentation import Fragmentation
from kubeplace.policy.interfaces import Policy
from kubeplace.policy.preferences import PreferredTraits


def pack() -> Policy:
    """Strand the least GPU, after what the pod itself is better off with. The last only breaks ties."""
    weighers = (PreferredTraits(), 4.0), (Connections(), 2.0), (Fragmentation(), -1.0), (FreeDevices(), -1e-6)
    return Policy((Delivery(),), weighers)
