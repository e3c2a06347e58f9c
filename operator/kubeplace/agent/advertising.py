"""Has a managed node advertise its cards under the vendors' resource names.

The GPU Operator's validator, the autoscalers, Kueue and older kubelets all go by what a Node advertises.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence, Set
from itertools import count
from pathlib import Path

from kubeplace.agent import pod_resources
from kubeplace.agent.device_plugin import DevicePlugin
from kubeplace.agent.view import NodeView
from kubeplace.api import names
from kubeplace.api.reports import Card, Slots
from kubeplace.discovery.offers import managed_names, serving
from kubeplace.discovery.values import number
from kubeplace.placement.errors import quote

log = logging.getLogger(__name__)

# DCGM's exporter and our own metering take no such name for a card's.
_SLOT = "kubeplace-slot-"


def slots_to_list(total: int, usable: int, in_use: Set[str]) -> dict[str, bool]:
    """Return the slots with whether each is healthy.

    One that is in use stays healthy, since a kubelet that restarts may fail the pod on an unhealthy one.
    """
    slots = dict.fromkeys(sorted(slot for slot in in_use if slot.startswith(_SLOT)), True)
    numbers = count()
    while len(slots) < total:
        slots.setdefault(f"{_SLOT}{next(numbers)}", len(slots) < usable)
    return slots


class Advertiser:
    """`per_card` holds for a node without the label. It calls `changed` when `slots` may have changed."""

    def __init__(
        self, view: NodeView, plugins: Path, kubelet: Path, per_card: int, changed: Callable[[], None]
    ) -> None:
        self._view, self._folder, self._kubelet = view, plugins, kubelet
        self._default, self._changed = per_card, changed
        self._plugins: dict[str, tuple[DevicePlugin, asyncio.Task[None]]] = {}
        # A resource name under which a vendor's plugin hands out cards here.
        self.rival = ""
        self.slots: list[Slots] = []
        self.problems: list[str] = []

    async def follow(self, cards: Sequence[Card]) -> None:
        """Advertise these cards, if the node's labels ask for that and no other plugin does."""
        self.problems = []
        try:
            offered = await pod_resources.offered(self._kubelet)
            rivals = [name for name, ids in offered.items() if not all(i.startswith(_SLOT) for i in ids)]
        except OSError as error:
            log.debug("the kubelet does not say which devices it has: %s", error)
            ours = {one.resource for one in self._view.report.slots} if self._view.report else set()
            rivals = [name for name in self._view.advertised if name not in ours]
        self.rival = min(rivals, default="")
        per_card = self._per_card() if self._view.managed and not self.rival else 0
        total, usable = self._counts(cards) if per_card else (Counter[str](), Counter[str]())
        wanted = [name for name in sorted(total) if self._has_room(name, total[name] * per_card)]
        in_use = await self._in_use() if wanted else {}
        self.withdraw(keep=wanted)
        self.slots = []
        for name in wanted:
            plugin = self._plugin(name)
            plugin.offer(
                slots_to_list(total[name] * per_card, usable[name] * per_card, in_use.get(name, set()))
            )
            served = 0 if plugin.problem else usable[name] * per_card
            self.slots.append(Slots(resource=name, per_card=per_card, usable=served))
            if plugin.problem:
                self.problems.append(f"{name} is not advertised: {plugin.problem}")

    def withdraw(self, keep: Sequence[str] = ()) -> None:
        for name in self._plugins.keys() - keep:
            self._plugins.pop(name)[1].cancel()

    async def _in_use(self) -> dict[str, set[str]]:
        try:
            return await pod_resources.in_use(self._kubelet)
        except OSError as error:
            log.debug("the kubelet does not say which devices its pods have: %s", error)
            return {}

    def _plugin(self, name: str) -> DevicePlugin:
        if name not in self._plugins:
            plugin = DevicePlugin(self._folder, name, self._changed)
            self._plugins[name] = plugin, asyncio.create_task(plugin.run())
        return self._plugins[name][0]

    def _per_card(self) -> int:
        """Return the node's slots for each card. A label that cannot be read leaves them as they were."""
        text = self._view.labels.get(names.SLOTS_PER_CARD)
        stated = self._default if text is None else number(text)
        if stated is not None and stated <= names.MAX_SLOTS_PER_CARD:
            return stated
        rule = f"must be a whole number up to {names.MAX_SLOTS_PER_CARD}"
        self.problems.append(f"label {names.SLOTS_PER_CARD}: {quote(text)} {rule}")
        former = self._view.report.slots if self._view.report else ()
        return next((one.per_card for one in former), self._default)

    def _counts(self, cards: Sequence[Card]) -> tuple[Counter[str], Counter[str]]:
        """Return how many cards and slices answer to each vendor's name: in all, and in order."""
        total, usable = Counter[str](), Counter[str]()
        for card in cards:
            for unit in serving(card):
                own = list(filter(names.is_vendor_card, managed_names(card, unit, self._view.labels)))
                # As NVIDIA's plugin does. Under two names, Kueue would count a MIG instance twice.
                own = [names.NVIDIA_GPU] if names.NVIDIA_GPU in own else own
                total.update(own)
                if not (card.problem or unit.problem):
                    usable.update(own)
        return total, usable

    def _has_room(self, name: str, slots: int) -> bool:
        """Return whether to advertise a name. A kubelet that begins to count it fails the pods beyond it."""
        if name in self._plugins or name in self._view.listed:
            return True
        named = sum(dict(pod.needs.slots).get(name, 0) for pod in self._view.pods.values())
        if named > slots:
            self.problems.append(
                f"{name} is not advertised: the node's pods name {named}, and it would have {slots}. "
                f"Raise {names.SLOTS_PER_CARD}, or drain the node"
            )
        return named <= slots
