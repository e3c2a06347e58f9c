"""Holds the pods that came without kubeplace to their quotas, as far as that can be done afterwards.

On a managed node such a pod gets its cards only when the operator confirms them, so it waits for room in its
quota. Elsewhere the vendor's plugin has handed them over already, and the pod can only be reported.
"""

from kubeplace.cluster.client import Client
from kubeplace.cluster.events import warn
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.placement.rejections import Rejection
from kubeplace.state.claims import Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

OVER_QUOTA = "OverQuota"


class QuotaGate:
    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client, self._mirror = client, mirror
        # The keys of the claims with guessed cards on managed nodes: those that wait, and those let through.
        self._waiting: set[str] = set()
        self._admitted: set[str] = set()
        self._told: set[str] = set()

    def consumer_changed(self, key: str) -> None:
        claim = self._mirror.claims.get(key)
        guessed = claim and claim.unconfirmed and claim.holding.cards
        if not (claim and guessed and self._mirror.ledger.is_managed(claim.holding.node or "")):
            self._waiting.discard(key)
            self._admitted.discard(key)
        elif key not in self._admitted:
            self._waiting.add(key)
        if key not in self._mirror.pods:
            self._told.discard(key)

    def refusal(self, pod: LivePod, guess: Holding) -> Rejection | None:
        """Return why the pod's quotas have no room for these cards. Other waiting guesses do not count."""
        quotas = self._mirror.hosts.quotas
        if not guess.cards or self._mirror.roster.is_queued(pod):
            return None
        charge = quotas.charge(guess.uses)
        spent = quotas.past.refusal(pod.namespace, dict(charge), spot=pod.needs.hints.bid is not None)
        if spent or not quotas.limits(pod.namespace):
            return spent
        with self._mirror.what_if() as trial:
            trial.uncharge(pod.key, *self._waiting)
            return quotas.refusal(pod.namespace, charge)

    def admit(self, pod: LivePod) -> None:
        """Count the pod's guess against all others from now on, since its confirmation is under way."""
        if pod.key in self._waiting:
            self._waiting.remove(pod.key)
            self._admitted.add(pod.key)

    async def report(self, pod: LivePod, refusal: Rejection, *, withheld: bool) -> None:
        if pod.key not in self._told:
            outcome = (
                "It gets no card until there is room" if withheld else "It did not come through kubeplace"
            )
            message = f"{refusal}. {outcome}"
            await warn(self._client, pod.reference, OVER_QUOTA, message, {"component": FIELD_MANAGER})
            self._told.add(pod.key)
