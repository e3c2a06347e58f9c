"""Ready-made policies."""

from kubeplace.policy.delivery import Delivery
from kubeplace.policy.devices import FreeDevices
from kubeplace.policy.fragmentation import Fragmentation
from kubeplace.policy.interfaces import Policy


def pack() -> Policy:
    """Strand the least GPU. The second weigher is small enough only to break ties."""
    return Policy(filters=(Delivery(),), weighers=((Fragmentation(), -1.0), (FreeDevices(), -1e-6)))
