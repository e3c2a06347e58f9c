"""A ledger that is kept equal to a set of providers, inventories, Allocations and pods."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from sys import intern
from typing import NamedTuple, TypeVar

from kubeplace.api.names import ADOPTED, UNCONFIRMED, Json
from kubeplace.api.resources import SPOT, AllocationSpec, HeldFor, InventorySpec, ProviderSpec
from kubeplace.api.schema import read_spec
from kubeplace.placement.errors import InputError, as_input_error
from kubeplace.placement.footholds import less
from kubeplace.placement.forest import Fault
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.names import PGPU
from kubeplace.placement.providers import Cell, Inventory, Provider, Uses
from kubeplace.policy.hosts import Hosts, Occupant, Stage
from kubeplace.policy.interfaces import Subject
from kubeplace.policy.requested import requested_uses
from kubeplace.policy.server_groups import group_conflict
from kubeplace.policy.shared_cards import SharedCardRules
from kubeplace.state.catalogue import Catalogue
from kubeplace.state.claims import Claim, Holding, followed
from kubeplace.state.pod_index import PodIndex
from kubeplace.state.pods import LivePod, claim_key, kinds_of
from kubeplace.state.rooms import Rooms
from kubeplace.state.unclaimed import guess_holding
from kubeplace.state.vetting import Vetting

_ANYBODY = Subject()


class _Rival(NamedTuple):
    created: str
    name: str
    inventory: Inventory
    cell: Cell


class Mirror:
    """A pod counts by its claim. Without one on the node that it is bound to, it counts by a `guess_holding`.

    Each `set_` method takes None for an object that is gone, and raises InputError for an unreadable one,
    whose former version then stays in force.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.pods: dict[str, LivePod] = {}
        self.claims: dict[str, Claim] = {}
        # By key, for each pod that requests more than the ledger counts: all that it is charged.
        self._requested: dict[str, Uses] = {}
        self.rooms = Rooms(self.claims, self._requested)
        # Told the key of each pod or claim that changed.
        self.watchers: list[Callable[[str], None]] = []
        self._strict = strict
        self._ledger = Ledger()
        self.hosts = Hosts(self._ledger)
        self.roster = PodIndex(self.hosts)
        self.hosts.quotas.recount = self.hosts.sharing.recount = self._recount
        self.catalogue = Catalogue(self.hosts, strict=strict)
        self._vetting = Vetting(self.hosts, self.catalogue.resolved)
        # The keys of the claims that this process is making. Only those are checked against their groups.
        self.claiming: Counter[str] = Counter()
        self._cell_of: dict[str, Cell] = {}
        # Of several Inventories for one provider and class, the oldest is first, and counts.
        self._rivals: dict[Cell, tuple[_Rival, ...]] = {}
        self._holds: dict[str, tuple[Holding, Subject]] = {}
        self._seats: dict[str, Holding] = {}
        self._node_of: dict[str, str] = {}
        self._on_node: defaultdict[str, set[str]] = defaultdict(set)
        # What claims said that were deleted under their pods: those pods still have the same cards.
        self._bereft: dict[str, Holding] = {}
        self._unsettled: set[str] = set()

    @property
    def ledger(self) -> Ledger:
        """Get it anew for each use: that is when pods without claims are seated."""
        for node in self._ledger.take_rebuilt_nodes():
            for key in self.keys_on(node):
                self._count(key)
        if self._unsettled:
            keys, self._unsettled = sorted(self._unsettled), set()
            for key in keys:
                self._seat(key)
        return self._ledger

    def set_provider(self, name: str, manifest: Json | None) -> None:
        spec = manifest and read_spec(ProviderSpec, manifest.get("spec"), strict=self._strict)
        self._ledger.set_provider(name, _compact_provider(spec.to_core(intern(name))) if spec else None)

    def set_inventory(self, name: str, manifest: Json | None) -> None:
        spec = manifest and read_spec(InventorySpec, manifest.get("spec"), strict=self._strict)
        cells = set()
        if former := self._cell_of.pop(name, None):
            self._rivals[former] = tuple(rival for rival in self._rivals[former] if rival.name != name)
            cells.add(former)
        if manifest and spec:
            cell = self._cell_of[name] = intern(spec.provider), intern(spec.resource_class)
            created = str(manifest["metadata"].get("creationTimestamp") or "")
            rival = _Rival(_shared(created), name, _shared(spec.to_core()), cell)
            self._rivals[cell] = tuple(sorted((*self._rivals.get(cell, ()), rival)))
            cells.add(cell)
        for cell in cells:
            if not (rivals := self._rivals[cell]):
                del self._rivals[cell]
            self._ledger.set_inventory(*cell, rivals[0].inventory if rivals else None)

    def inventory_fault(self, name: str) -> Fault | None:
        """Why an Inventory serves nobody."""
        cell = self._cell_of.get(name)
        if cell is None:
            return None
        if (winner := self._rivals[cell][0].name) != name:
            return Fault("Duplicate", f"Inventory {winner} already gives the {cell[1]} of {cell[0]}")
        return self._ledger.forest.fault(cell[0])

    def set_node(self, name: str, manifest: Json | None) -> None:
        self.hosts.set_labels(name, manifest and (manifest["metadata"].get("labels") or {}))

    def set_allocation(self, key: str, manifest: Json | None, *, verify: bool = True) -> None:
        former = self.claims.get(key)
        if manifest is None:
            self.claims.pop(key, None)
            self.rooms.replace(former, None)
            pod = self.pods.get(key)
            if former and pod and pod.node == former.holding.node:
                self._bereft[key] = former.holding
            self._count(key)
            self._guess_again(former.holding.node if former else None)
            return
        spec = read_spec(AllocationSpec, manifest.get("spec"), strict=self._strict)
        holding = self._compact(Holding.stored(spec))
        if holding.manners:
            self.hosts.sharing.enable()
        pod_uid = spec.consumer.uid if spec.consumer.kind == "Pod" else None
        metadata = manifest["metadata"]
        uid, labels = str(metadata.get("uid", "")), metadata.get("labels")
        adopted, unconfirmed = (
            isinstance(labels, dict) and flag in labels for flag in (ADOPTED, UNCONFIRMED)
        )
        claim = self.claims[key] = Claim(
            key,
            uid,
            spec.consumer.name,
            pod_uid,
            holding,
            metadata.get("generation", 0),
            adopted,
            unconfirmed,
            spec.server_group or "",
            (spec.held_for or HeldFor()) if spec.consumer.kind in ("Reservation", "Nomination") else None,
        )
        self.rooms.replace(former, claim)
        # A waiting pod may match it now.
        self._ledger.relief += bool(claim.held_for)
        self._bereft.pop(key, None)
        self._vet_again([key])
        self._count(key)
        if former and former.uid == uid:
            claim.conflict, claim.verified = former.conflict, former.verified
        elif verify:
            self.verify(claim)
        # A guess about a foreign pod's cards gives way, but only after the claim was checked against it.
        self._guess_again(holding.node)

    def _compact(self, holding: Holding) -> Holding:
        """Only names that outlive pods are interned: Python 3.12 never frees an interned string."""
        uses = {
            rivals[0].cell if (rivals := self._rivals.get(cell)) else cell: _shared(amount)
            for cell, amount in holding.uses.items()
        }
        containers = {_shared(name): tuple(map(intern, cards)) for name, cards in holding.containers.items()}
        node, at_bind = holding.node and intern(holding.node), _shared(holding.at_bind)
        return replace(holding, node=node, uses=uses, containers=containers, at_bind=at_bind)

    def verify(self, claim: Claim) -> None:
        claim.conflict = self.rooms.conflict(claim) or self.ledger.conflict(self.counted(claim).uses)
        claim.verified = True
        # A nomination's victims may be what makes room in its quota. Its pods' own claims are held to that.
        if not (claim.held_for and claim.held_for.nominees):
            claim.conflict = claim.conflict or self.hosts.quotas.conflict(claim.key)
        if claim.key in self.claiming and (occupant := self._occupant(claim.key)):
            claim.conflict = claim.conflict or group_conflict(self.hosts, claim.key, occupant)
            if not (claim.held_for or claim.holding.takes_over):
                claim.conflict = claim.conflict or self.hosts.sharing.conflict(claim.key, occupant.node)

    def counted(self, claim: Claim) -> Holding:
        """All of it, but of a room only what no other claim lies in."""
        return replace(claim.holding, uses=self.rooms.remainder(claim)) if claim.held_for else claim.holding

    def charged(self, claim: Claim) -> Holding:
        """Return what quotas, usage and cost count for a claim."""
        requested = self._requested.get(claim.key)
        return replace(claim.holding, uses=requested) if requested else self.counted(claim)

    @contextmanager
    def counting_requests(self) -> Iterator[None]:
        """As if the ledger counted all that pods request, whatever their extra specs say."""
        ledger = self.ledger
        counted = {key: ledger.uses_of(key) for key in self._requested if key in self.claims}
        relief = ledger.relief
        for key in counted:
            ledger.allocate(key, self._requested[key])
        try:
            yield
        finally:
            for key, uses in counted.items():
                ledger.allocate(key, uses)
            ledger.relief = relief

    def holding_of(self, key: str) -> Holding | None:
        """Return what a consumer is counted as holding: by its claim, or else by its seat."""
        claim = self.claims.get(key)
        return self.counted(claim) if claim else self.seat_of(key)

    @contextmanager
    def without(self, key: str) -> Iterator[None]:
        """As if that pod held nothing. Its own hold or leftover claim never counts against it."""
        with self.ledger.without(key), self._ledger.without(_seat_key(key)), self.hosts.without(key):
            if self.hosts.quotas:
                with self.hosts.quotas.without(key), self.hosts.quotas.without(_seat_key(key)):
                    yield
            else:
                yield

    def vetted(self, pod: LivePod) -> LivePod:
        """Return the pod as it really stands, whatever it says of itself. `pods` has them all so."""
        claim = self.claims.get(pod.key)
        if claim:
            return self._vetting.vetted(pod, claim.holding, adopted=claim.adopted)
        return self._vetting.vetted(pod, self._bereft.get(pod.key))

    def set_pod(self, key: str, pod: LivePod | None) -> None:
        self._vet_again(self._put_pod(key, pod and self.vetted(pod)))

    def _vet_again(self, keys: Iterable[str]) -> None:
        """Those that are bound come first, so that they keep what they have."""
        doubtful = sorted((key for key in keys if key in self.pods), key=lambda key: not self.pods[key].node)
        for key in doubtful:
            former = self.pods[key]
            pod = self.vetted(former)
            if pod is not former or pod.workload:
                doubtful += self._put_pod(key, pod)
            # A pod that its quota kept out may come in now.
            if pod.needs.hints.queued != former.needs.hints.queued:
                self.catalogue.version += 1

    def _put_pod(self, key: str, pod: LivePod | None) -> set[str]:
        """Store a vetted pod, and return the keys of those that must be vetted again because of it."""
        former = self.pods.pop(key, None)
        if pod:
            self.pods[key] = pod
        self.roster.replace(key, former, pod)
        doubtful = self._vetting.set_pod(key, former, pod)
        if pod is None or pod.node:
            self._holds.pop(key, None)
        if pod is None:
            self._bereft.pop(key, None)
        if former and pod and (former.node, former.needs) == (pod.node, pod.needs):
            self.hosts.occupy(key, self._occupant(key))
            return doubtful
        self._count(key)
        if former and not pod and former.needs.cards.request.groups:
            self._guess_again(former.node)
        return doubtful

    def hold(self, key: str, holding: Holding | None, pod: Subject = _ANYBODY) -> None:
        """Count room for a pod in this process alone, until its claim appears. None gives it back."""
        if holding:
            self._holds[key] = holding, pod
        elif self._holds.pop(key, None) is None:
            return
        if key not in self.claims:
            self._allocate(key)

    def suppose(self, key: str, holding: Holding | None, pod: Subject = _ANYBODY) -> None:
        """For a what-if: count a pod as running with this holding, or with None as gone."""
        self._ledger.allocate(key, holding.uses if holding else {})
        uses = holding and requested_uses(self._ledger.forest, holding.node, holding.uses, pod.hints.requests)
        self.hosts.quotas.count(key, uses or {}, spot=pod.hints.bid is not None)
        self.hosts.occupy(
            key, self._in(holding, Stage.RUNNING, pod.group, pod.kinds, pod.manners) if holding else None
        )

    def _in(
        self,
        holding: Holding,
        stage: Stage,
        group: str,
        kinds: frozenset[str],
        manners: SharedCardRules | None,
    ) -> Occupant:
        cards, shared = tuple(holding.cards) if group else (), list[str]()
        for card in holding.cards if self.hosts.sharing.enabled else ():
            whole = self._ledger.forest.inventories(card).get(PGPU)
            shared += [card] if whole and holding.uses.get((card, PGPU), 0) < whole.capacity else []
        return Occupant(holding.node or "", stage, group, cards, kinds, tuple(shared), manners)

    def _occupant(self, key: str) -> Occupant | None:
        pod, claim, held = self.pods.get(key), self.claims.get(key), self._holds.get(key)
        name = (claim and claim.group) or (pod and pod.needs.hints.group)
        group, holding = claim_key(key.partition("/")[0], name) if name else "", claim and claim.holding
        if pod and pod.node:
            node, stage = pod.node, Stage.RUNNING if pod.running else Stage.STARTING
        elif claim:
            node, stage = claim.holding.node or "", Stage.CLAIMED if claim.pod_uid else Stage.RUNNING
        elif held:
            holding, group = held[0], held[1].group
            node, stage = holding.node or "", Stage.HELD
        else:
            return None
        kinds = held[1].kinds if held else _kinds(pod, claim)
        if not (holding and holding.node == node):
            return Occupant(node, stage, group, (), kinds)
        return self._in(holding, stage, group, kinds, held[1].manners if held else holding.manners)

    def has_lost_its_claim(self, key: str) -> bool:
        """Return whether this process saw the pod's claim deleted while the pod was bound."""
        return key in self._bereft

    def seat_of(self, key: str) -> Holding | None:
        """What a bound pod without a claim is counted as holding."""
        self.ledger.settle()
        return self._seats.get(key)

    def holdings(self) -> Iterator[tuple[str, Holding]]:
        """Every consumer, as namespace/name, with what it is counted as holding."""
        self.ledger.settle()
        for key, claim in self.claims.items():
            yield claim_key(key.partition("/")[0], claim.consumer), self.counted(claim)
        for key, holding in self._seats.items():
            yield claim_key(self.pods[key].namespace, self.pods[key].name), holding

    def keys_on(self, node: str) -> list[str]:
        """The pods and claims on a node."""
        return list(self._on_node.get(node, ()))

    def _guess_again(self, node: str | None) -> None:
        seated = self._seats.keys() & self._on_node.get(node or "", set())
        self._unsettled.update(key for key in seated if self.pods[key].needs.cards.request.groups)

    def _allocate(self, key: str) -> None:
        pod, claim = self.pods.get(key), self.claims.get(key)
        holding = self.counted(claim) if claim else self._holds[key][0] if key in self._holds else None
        uses = holding.uses if holding else {}
        if claim and pod and pod.node:
            # What the operator is about to write into the claim counts already.
            uses = followed(self._ledger, pod.needs, claim.holding).uses
        elif holding and not claim and (taken := self.rooms.by_uid.get(holding.takes_over or "")):
            # A hold may come to nothing, so the room goes on counting.
            uses = less(uses, [self.rooms.remainder(taken)])
        self._ledger.allocate(key, uses, tentative=not claim)
        charged = self._charge(key, holding, uses)
        self.hosts.occupy(key, self._occupant(key))
        for room in self.rooms.note(key, holding):
            self._ledger.allocate(room.key, self.rooms.remainder(room))
            self.hosts.quotas.count(room.key, self.rooms.charged(room))
        if self.hosts.quotas:
            charged = self.rooms.charged(claim) if claim and claim.held_for else charged
            charged = {} if self._is_queued(key) else charged
            self.hosts.quotas.count(key, charged, tentative=not claim, spot=_is_spot(pod, holding))

    def _charge(self, key: str, holding: Holding | None, uses: Uses) -> Uses:
        """Return the uses with all that the pod requests, and note them if that is more."""
        self._requested.pop(key, None)
        if holding is None:
            return uses
        pod, requests = self.pods.get(key), holding.at_bind.requests if holding.at_bind else ()
        if key not in self.claims:
            requests = self._holds[key][1].hints.requests
        elif pod and pod.node and pod.needs.native_known and (requests or not holding.at_bind):
            requests = tuple(pod.needs.native.items())
        charged = requested_uses(self._ledger.forest, holding.node, uses, requests)
        if charged is not uses:
            self._requested[key] = charged
        return charged

    def _is_queued(self, key: str) -> bool:
        hints = (
            self.pods[key].needs.hints
            if key in self.pods
            else self._holds.get(key, (None, _ANYBODY))[1].hints
        )
        return self.hosts.kueue and hints.queued

    def set_kueue(self, *, installed: bool) -> None:
        if installed != self.hosts.kueue:
            self.hosts.kueue = installed
            self.catalogue.version += 1
            self._vet_again([key for key, pod in self.pods.items() if pod.workload])
            self._recount()

    def set_workload(self, key: str, manifest: Json | None) -> None:
        """Take note of one of Kueue's Workloads. One that cannot be read admits nobody."""
        try:
            with as_input_error():
                doubtful = self._vetting.admissions.set_workload(key, manifest)
        except InputError:
            self._vet_again(self._vetting.admissions.set_workload(key, None))
            raise
        self._vet_again(doubtful)

    def set_daemon_set(self, key: str, manifest: Json | None) -> None:
        self._vet_again(self._vetting.set_daemon_set(key, manifest))

    def _recount(self) -> None:
        for key in (*self.claims, *self._holds):
            self._allocate(key)
        self._unsettled.update(self._seats)

    def _count(self, key: str) -> None:
        pod, claim = self.pods.get(key), self.claims.get(key)
        self._allocate(key)
        if pod and pod.node and not (claim and claim.holding.node == pod.node):
            self._seats.setdefault(key, Holding(pod.node, {}, {}))
            self._unsettled.add(key)
        elif self._seats.pop(key, None):
            self._unsettled.discard(key)
            self._ledger.release(_seat_key(key))
            self.hosts.quotas.count(_seat_key(key), {})
        self._file(key, (pod and pod.node) or (claim and claim.holding.node) or "")
        for watcher in self.watchers:
            watcher(key)

    def _file(self, key: str, node: str) -> None:
        if former := self._node_of.pop(key, None):
            self._on_node[former].discard(key)
            if not self._on_node[former]:
                del self._on_node[former]
        if node:
            self._node_of[key] = node
            self._on_node[node].add(key)

    def _seat(self, key: str) -> None:
        pod = self.pods[key]
        with self._ledger.without(_seat_key(key)):
            cards = self._bereft.get(key) or guess_holding(self._ledger, pod)
        holding = self._seats[key] = followed(self._ledger, pod.needs, cards)
        self._ledger.allocate(_seat_key(key), holding.uses)
        charged = requested_uses(self._ledger.forest, pod.node, holding.uses, pod.needs.native.items())
        charged = {} if self._is_queued(key) else charged
        self.hosts.quotas.count(_seat_key(key), charged, spot=_is_spot(pod, None))


_Value = TypeVar("_Value")


@lru_cache(maxsize=4096, typed=True)
def _shared(value: _Value) -> _Value:
    """One object for equal values, of which a large fleet has few."""
    return value


def _compact_provider(provider: Provider) -> Provider:
    return replace(
        provider,
        parent=provider.parent and intern(provider.parent),
        traits=_shared(provider.traits),
        aggregates=_shared(provider.aggregates),
    )


def _is_spot(pod: LivePod | None, holding: Holding | None) -> bool:
    return bool((holding and holding.supply == SPOT) or (pod and pod.needs.hints.bid is not None))


def _kinds(pod: LivePod | None, claim: Claim | None) -> frozenset[str]:
    if claim and claim.holding.at_bind:
        return claim.holding.at_bind.kinds
    return kinds_of(pod) if pod else frozenset()


def _seat_key(key: str) -> str:
    return f"{key} (no claim)"
