"""What runs on cards and until when, and the room that is held for what waits."""

import math
from collections import defaultdict

from kubeplace.advisor.answers import Span, Timeline
from kubeplace.advisor.forecast import end_of, stay_of
from kubeplace.advisor.gang_room import gang_key
from kubeplace.advisor.positions import queued
from kubeplace.advisor.usage import holders
from kubeplace.api.schema import time_text
from kubeplace.placement.amounts import ONE
from kubeplace.placement.keys import claim_key, namespace_of
from kubeplace.placement.measure import cards_held
from kubeplace.scheduling.snapshot import Snapshot, key_of
from kubeplace.state.claims import Holding, Room

# So many are shown of the asker's own running workloads, and of the others.
_SHOWN = 20


class Spans:
    """It is worked out once for a snapshot, and each `view` of it is quick."""

    def __init__(self, world: Snapshot, now: float) -> None:
        self._world, self._now = world, now
        mirror, pods = world.mirror, defaultdict[str, dict[str, Holding]](dict)
        for manifest, holding in holders(world):
            pod = mirror.pods.get(key_of(manifest)) if manifest["spec"] and holding.cards else None
            if pod and pod.node:
                pods[gang_key(mirror, pod) or claim_key(pod.namespace, pod.name)][pod.key] = holding
        running = (self._running(name, holdings) for name, holdings in pods.items())
        self._spans = sorted(running, key=lambda span: (not span["end"], span["end"], -span["cards"]))
        self._held = [self._room(name, rooms) for name, rooms in mirror.rooms.held().items()]
        self._waiting = [workload.first.namespace for workload in queued(world)]

    def view(self, namespace: str) -> Timeline:
        """Return the namespace's work that ends first, and that of others whose end would make room."""
        own = [span for span in self._spans if namespace in ("", namespace_of(span["name"]))]
        ending = [
            one for one in self._spans if one["end"] and namespace not in ("", namespace_of(one["name"]))
        ]
        running = sorted([*own[:_SHOWN], *ending[:_SHOWN]], key=lambda span: (not span["end"], span["end"]))
        return {
            "now": time_text(int(self._now)),
            "running": list(map(self._seen, running)),
            "runningInAll": len(self._spans),
            "held": list(map(self._seen, self._held)),
            "waiting": self._waiting.count(namespace) if namespace else len(self._waiting),
            "waitingInAll": len(self._waiting),
        }

    def _seen(self, span: Span) -> Span:
        return span | {"name": self._world.shown(span["name"])}

    def _running(self, name: str, holdings: dict[str, Holding]) -> Span:
        began = min(stay_of(self._world, key, self._now).began for key in holdings)
        ends = [end_of(self._world, key, self._now) or math.inf for key in holdings]
        return self._span(name, list(holdings.values()), began, max(ends))

    def _room(self, name: str, rooms: list[Room]) -> Span:
        since = min(room.created for room in rooms) or self._now
        return self._span(
            name, [room.holding for room in rooms], since, rooms[0].held_for.starts_by or math.inf
        )

    def _span(self, name: str, holdings: list[Holding], start: float, end: float) -> Span:
        forest = self._world.mirror.ledger.forest
        return {
            "name": name,
            "cards": round(float(sum(cards_held(forest, one.uses) for one in holdings) / ONE), 3),
            "nodes": len({one.node for one in holdings}),
            "start": time_text(int(start)),
            "end": time_text(int(end)) if end < math.inf else None,
        }
