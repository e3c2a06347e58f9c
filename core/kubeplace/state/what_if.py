"""Supposed changes to a mirror: pods that leave, and pods that come."""

from typing import TYPE_CHECKING, Protocol, Self

from kubeplace.api.names import Json
from kubeplace.placement.footholds import less
from kubeplace.placement.what_if import LedgerWhatIf, Undo
from kubeplace.policy.interfaces import Subject
from kubeplace.state.claims import Holding, guess_key

if TYPE_CHECKING:
    from kubeplace.state.mirror import Mirror


class PlacedPods(Protocol):
    """Where the node filters believe each pod to be."""

    def put(self, key: str, pod: Json, node: str | None) -> None: ...

    def saved(self, key: str) -> Undo: ...


class WhatIf(LedgerWhatIf):
    """One log undoes the changes to the ledger, the hosts, the quotas, the rooms and the node filters."""

    def __init__(self, mirror: "Mirror", filters: PlacedPods | None = None) -> None:
        super().__init__(mirror.ledger)
        self._mirror, self._filters = mirror, filters
        # For each removed consumer, what restores it.
        self._removed: dict[str, list[Undo]] = {}

    def __enter__(self) -> Self:
        self._hosts_relief = self._mirror.hosts.relief
        return super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._mirror.hosts.relief = self._hosts_relief

    def remove(self, *keys: str) -> None:
        """Count these pods or claims as gone."""
        for key in keys:
            self._removed.setdefault(key, self._save(key))
            self._mirror.suppose(key, None)
            self._mirror.suppose(guess_key(key), None)
            if self._filters:
                self._filters.put(key, {}, None)

    def put_back(self, *keys: str) -> None:
        """Count these as they were before this what-if first removed them."""
        for key in keys:
            self._save(key)
            for restore in self._removed[key]:
                restore()

    def place(self, key: str, holding: Holding, pod: Subject, manifest: Json | None = None) -> None:
        """Count a pod as running with this holding. The node filters see it if its manifest is given."""
        self._save(key)
        self._mirror.suppose(key, holding, pod)
        if self._filters and manifest:
            self._filters.put(key, manifest, holding.node)
        if holding.takes_over:
            self._take_room(key, holding)

    def uncharge(self, *keys: str) -> None:
        """Count these in no quota, while they keep their room."""
        quotas = self._mirror.hosts.quotas
        for key in keys:
            self._log.append(quotas.saved(key))
            quotas.count(key, {})

    def count_requests(self) -> None:
        """Count all that pods request, even where their extra specs tell the ledger to count less."""
        for key, uses in self._mirror.requested.items():
            if key in self._mirror.claims:
                self.allocate(key, uses)

    def _take_room(self, key: str, holding: Holding) -> None:
        """Shrink the room by what the pod takes of it, and keep other pods out of it."""
        rooms, quotas = self._mirror.rooms, self._mirror.hosts.quotas
        room = rooms.by_uid[holding.takes_over or ""]
        self._log += [rooms.saved(key), quotas.saved(room.key)]
        rooms.note(key, holding)
        left = less(self._ledger.uses_of(room.key), [holding.uses])
        self.allocate(room.key, left)
        if not holding.lodges and rooms.charged(room):
            quotas.count(room.key, left)

    def _save(self, key: str) -> list[Undo]:
        hosts, guess = self._mirror.hosts, guess_key(key)
        saved = [self._ledger.saved(key), self._ledger.saved(guess), hosts.saved(key)]
        if hosts.quotas:
            saved += [hosts.quotas.saved(key), hosts.quotas.saved(guess)]
        if self._filters:
            saved.append(self._filters.saved(key))
        self._log += saved
        return saved
