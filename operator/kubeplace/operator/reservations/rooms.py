"""Where a Reservation's room should be, and whether one that it has is still of use."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kubeplace.api.names import Json
from kubeplace.api.reservations import Place, ReservationSpec
from kubeplace.api.schema import reading
from kubeplace.placement.errors import InputError
from kubeplace.placement.footholds import less
from kubeplace.placement.rejections import NoInventory, WrongTraits
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.cycle import Question, schedule
from kubeplace.scheduling.held_refusals import with_held_room
from kubeplace.scheduling.node_filters import NodeFilters, foreign_requests
from kubeplace.scheduling.outcomes import Placed, Refused
from kubeplace.scheduling.rooms import case_without_metrics
from kubeplace.state.claims import Claim, Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod

_PROBE = "(a room that is being tried)"


def check_request(spec: ReservationSpec) -> None:
    """Raises InputError for a request that cannot be read, whatever is in the cluster."""
    without_annotations = spec.model_copy(update={"annotations": {}})
    for field, pod in (("spec.resources", without_annotations.as_pod()), ("spec.annotations", spec.as_pod())):
        with reading(field):
            if foreign := foreign_requests(pod):
                raise InputError(f"the ledger does not count {min(foreign)}, so none can be held")
            needs = needs_of(read_pod(pod))
            if needs.error and not needs.lacks_flavor:
                raise InputError(needs.error)


def _is_never_served(outcome: Placed | Refused) -> bool:
    if isinstance(outcome, Placed) or outcome.decision is None:
        return False
    return not any(why.curable for why, _ in outcome.decision.rejections())


class RoomFinder:
    """Make a new one when a Node has changed."""

    def __init__(self, mirror: Mirror, nodes: Mapping[str, Json]) -> None:
        self._mirror, self._names, self._rules = mirror, list(nodes), NodeFilters(dict(nodes))

    def find(self, namespace: str, name: str, spec: ReservationSpec) -> Holding | str:
        """Return a room, or a text that says why there is none. Raise InputError for a bad request."""
        if spec.place:
            return self._lack_at(namespace, spec.place) or Holding.at(spec.place)
        mirror = self._mirror
        pod = LivePod.stand_in(namespace, name, needs_of(read_pod(spec.as_pod())))
        rows = mirror.ledger.index.rows(self._names)[self._allowed(spec)]
        case = case_without_metrics(mirror, pod)
        outcome = schedule(mirror, pod, rows, case, question=Question.FREE_ROOM)
        if _is_never_served(outcome):
            # No pod could get such cards by name, so the room is for pods that bring ResourceClaims.
            case = replace(case, shape=replace(case.shape, for_claims=True))
            outcome = schedule(mirror, pod, rows, case, question=Question.FREE_ROOM)
        if isinstance(outcome, Placed):
            return replace(outcome.holding, containers={})
        rejections = outcome.decision.rejections() if outcome.decision else []
        rejections = with_held_room(mirror, pod.key, rows, rejections)
        reasons = ", ".join(f"{len(where)} {why}" for why, where in rejections)
        return reasons or "no node passes its nodeSelector and tolerations"

    def is_useless(self, room: Claim, spec: ReservationSpec) -> bool:
        """Return whether its card or node is out of service, or its pods could no longer be sent there."""
        if isinstance(
            self._mirror.ledger.conflict(self._mirror.counted(room).uses), NoInventory | WrongTraits
        ):
            return True
        node = room.holding.node
        return (
            not spec.place and node in self._names and not self._allowed(spec)[self._names.index(node or "")]
        )

    def _allowed(self, spec: ReservationSpec) -> Mask:
        allowed = np.ones(len(self._names), np.bool_)
        for _, refused in self._rules.refusals(spec.as_pod()):
            allowed &= ~refused
        return allowed

    def _lack_at(self, namespace: str, place: Place) -> str:
        claims, ledger = self._mirror.claims, self._mirror.ledger
        if promised := self._mirror.rooms.promised(place.after, reader=namespace):
            return str(promised)
        before = (claims[key] for key in place.after if key in claims)
        uses = less(Holding.at(place).uses, (claim.holding.uses for claim in before if not claim.held_for))
        with ledger.what_if() as trial:
            trial.allocate(_PROBE, uses)
            return str(ledger.conflict(uses) or "")
