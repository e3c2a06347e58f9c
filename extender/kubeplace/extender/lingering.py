"""Lets a large gang's member wait a moment for its room, where to refuse it would cost more.

Refusing a pod takes kube-scheduler a pass over all nodes and two writes, and then a nudge and another pass.
While the operator makes a large gang's rooms, that work would only slow it down.
"""

import asyncio

from cachetools import LRUCache

from kubeplace.placement.keys import claim_key
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

# For each waiting member and each node, a gang may linger for half of what its refusal would take.
_SECONDS_EACH = 8e-6
# After this long the member is refused all the same, so that a more urgent pod gets its turn.
_LONGEST_SECONDS = 0.5
_LOOK_SECONDS = 0.02
_REMEMBERED_GANGS = 10_000


class Lingering:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        # By a gang's key: the seconds that its members have lingered.
        self._spent = LRUCache[str, float](_REMEMBERED_GANGS)

    async def for_room(self, pod: LivePod, nodes: int) -> None:
        """Return when room is held for the pod, or its gang has no time left. Any other pod has none."""
        mirror, gang = self._mirror, self._mirror.roster.gang_of(pod)
        if gang is None or gang.error or mirror.rooms.held_for(pod):
            return
        name = claim_key(pod.namespace, gang.name)
        waiting = len(mirror.roster.members(name) & mirror.roster.unbound.keys())
        seconds = min(_SECONDS_EACH * waiting * nodes - self._spent.get(name, 0), _LONGEST_SECONDS)
        for _ in range(int(seconds / _LOOK_SECONDS)):
            self._spent[name] = self._spent.get(name, 0) + _LOOK_SECONDS
            await asyncio.sleep(_LOOK_SECONDS)
            if mirror.rooms.held_for(pod):
                return
