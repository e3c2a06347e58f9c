"""A ledger that is kept equal to a set of providers, inventories, Allocations and pods."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import NamedTuple, TypeVar

from kubeplace.api.names import ADOPTED, FINISHING, RECLAIM, UNCONFIRMED, Json
from kubeplace.api.past_use import PastUseStatus
from kubeplace.api.resources import SPOT, AllocationSpec, HeldFor, InventorySpec, ProviderSpec
from kubeplace.api.run_histories import RunHistorySpec
from kubeplace.api.schema import read_spec
from kubeplace.placement.errors import InputError, as_input_error
from kubeplace.placement.footholds import less
from kubeplace.placement.forest import Fault
from kubeplace.placement.keys import KeyIndex, claim_key, namespace_of
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.names import PGPU, SLOTS
from kubeplace.placement.providers import Cell, Inventory, Provider, Uses
from kubeplace.policy.hosts import Hosts, Occupant, Stage
from kubeplace.policy.interfaces import Shape, Subject
from kubeplace.policy.meters import Reading
from kubeplace.policy.requested import requested_uses
from kubeplace.policy.shared_cards import SharedCardRules
from kubeplace.policy.stays import UNKNOWN, Stay
from kubeplace.state.budgets import as_stated, under_budgets, waiting_mates
from kubeplace.state.catalogue import Catalogue
from kubeplace.state.claims import Claim, Holding, ReclaimNotice, Room, followed, guess_key
from kubeplace.state.device_wishes import DeviceWishes
from kubeplace.state.devices import Devices
from kubeplace.state.disruption_budgets import DisruptionBudgets
from kubeplace.state.pod_index import PodIndex
from kubeplace.state.pods import Departure, LivePod, kinds_of
from kubeplace.state.resource_claims import ResourceClaims
from kubeplace.state.rooms import Rooms
from kubeplace.state.run_times import RunTimes, as_declared
from kubeplace.state.unclaimed import guess_holding
from kubeplace.state.verify import first_conflict
from kubeplace.state.vetting import Vetting
from kubeplace.state.what_if import PlacedPods, WhatIf
from kubeplace.workload.needs import Needs, with_claims
from kubeplace.workload.owners.model import Owner

_ANYBODY = Subject()


class _Rival(NamedTuple):
    created: str
    name: str
    inventory: Inventory
    cell: Cell


class Mirror:
    """A pod counts by its claim. A bound pod with no claim on its node counts by `guess_holding`.

    Each `set_` method takes None for an object that is gone, and raises InputError for an unreadable one,
    whose former version then stays in force.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.pods: dict[str, LivePod] = {}
        self.claims: dict[str, Claim] = {}
        # By key, the pods that have ended while their claims are still there.
        self.departures: dict[str, Departure] = {}
        # By key, for each pod that requests more than the ledger counts: all that it is charged.
        self.requested: dict[str, Uses] = {}
        self.rooms = Rooms(self.claims, self.requested)
        # Told the key of each pod or claim that changed.
        self.watchers: list[Callable[[str], None]] = []
        self._strict = strict
        self._ledger = Ledger()
        self.hosts = Hosts(self._ledger)
        self.roster = PodIndex(self.hosts)
        self.run_times = RunTimes(self.hosts.stays, self.roster)
        self.hosts.quotas.recount = self.hosts.sharing.recount = self._recount
        self.hosts.quotas.drains = self._is_held_by_the_queue
        self.catalogue = Catalogue(self.hosts, strict=strict)
        self.devices, self.resource_claims = Devices(self.hosts), ResourceClaims(self)
        self._wishes = DeviceWishes(self.devices, self._apply_marks)
        self.catalogue.with_devices = self._with_devices
        self.disruption_budgets = DisruptionBudgets(self.catalogue)
        self._vetting = Vetting(self.hosts, self.catalogue.resolved)
        # While Kueue's Workloads are still to be read, the pods that it has admitted look like any others.
        self.awaits_admissions: Callable[[], bool] = lambda: False
        # The keys of the claims that this process is making. Only those are checked against their groups.
        self.claiming: Counter[str] = Counter()
        self._cell_of: dict[str, Cell] = {}
        # Of several Inventories for one provider and class, the oldest is first, and counts.
        self._rivals: dict[Cell, tuple[_Rival, ...]] = {}
        self._holds: dict[str, tuple[Holding, Subject]] = {}
        self._guesses: dict[str, Holding] = {}
        self._node_of: dict[str, str] = {}
        self._on_node = KeyIndex()
        # A pod keeps its cards when its Allocation is force-deleted, so they go on counting.
        self._deleted_holdings: dict[str, Holding] = {}
        self._to_guess: set[str] = set()

    @property
    def ledger(self) -> Ledger:
        """The ledger. Get it anew for each use: that is when unclaimed pods' holdings are guessed."""
        rebuilt = self._ledger.take_rebuilt_nodes()
        for node in rebuilt:
            self.devices.node_changed(node)
        if self.devices.is_stale:
            rebuilt |= self._lay_out_devices()
        for node in rebuilt:
            for key in self.keys_on(node):
                self._count(key)
        if self._to_guess:
            keys, self._to_guess = sorted(self._to_guess), set()
            for key in keys:
                self._guess(key)
        return self._ledger

    def _lay_out_devices(self) -> set[str]:
        """Return the nodes that this has rebuilt."""
        version, pools = self.devices.version, self.devices.lay_out()
        if version != self.devices.version:
            self.catalogue.note_new_edition()
        self.resource_claims.count_again(pools)
        return self._ledger.take_rebuilt_nodes()

    def _with_devices(self, needs: Needs) -> Needs:
        self.ledger.settle()
        return self._wishes.resolved(needs)

    def _apply_marks(self) -> None:
        """Marks change no amounts, so nothing is counted again, which would spoil a what-if."""
        if self.devices.is_stale:
            self.devices.lay_out()
            self._ledger.take_rebuilt_nodes()

    def set_dra(self, *, served: bool) -> None:
        if served != self.resource_claims.served:
            self.resource_claims.served = served
            self._vet_again(list(self.roster.unbound))

    def set_device_class(self, name: str, manifest: Json | None) -> None:
        if self.devices.set_class(name, manifest):
            self.catalogue.note_new_edition()

    def set_resource_claim(self, name: str, manifest: Json | None) -> None:
        self.devices.drop_needless_marks()
        self._vet_again(self.resource_claims.set_claim(name, manifest))

    def set_claim_template(self, name: str, manifest: Json | None) -> None:
        self._vet_again(self.resource_claims.set_template(name, manifest))

    def with_claims(self, pod: LivePod, key: str = "") -> LivePod:
        """Return the pod with what its ResourceClaims ask for. It may replace the pod with `key`."""
        if not pod.claims:
            return pod
        needs = with_claims(pod.needs, self.resource_claims.stated(pod, key))
        return pod if needs is pod.needs else replace(pod, needs=needs)

    def shape_of(self, pod: LivePod) -> Shape | None:
        """Return what a pod asks for, or asked for when it was bound, for the workload's mix."""
        return (
            self.catalogue.resolved(self.with_claims(pod).needs) if pod.claims else pod.needs.whole()
        ).shape

    def now(self) -> float:
        """Return the seconds since 1970, by the clock of `hosts.stays`, which a simulator replaces."""
        return self.hosts.stays.now()

    def set_provider(self, name: str, manifest: Json | None) -> None:
        spec = manifest and read_spec(ProviderSpec, manifest.get("spec"), strict=self._strict)
        self._ledger.set_provider(name, _compact_provider(spec.to_core(intern(name))) if spec else None)
        # The pods of a fleet that is gone, such as an earlier replay's, must not steer those of the next.
        if len(self._ledger.forest.providers) == len(self.devices.own_providers):
            self.catalogue.forget_mix()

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
            if cell[1].startswith(SLOTS):
                # The pods that were there before their node advertised a resource name have its slots too.
                for key in self.keys_on(cell[0]):
                    self._allocate(key)

    def inventory_fault(self, name: str) -> Fault | None:
        """Return why an Inventory serves nobody, or None if it is in use."""
        cell = self._cell_of.get(name)
        if cell is None:
            return None
        if (winner := self._rivals[cell][0].name) != name:
            return Fault("Duplicate", f"Inventory {winner} already gives the {cell[1]} of {cell[0]}")
        return self._ledger.forest.fault(cell[0])

    def set_node(self, name: str, manifest: Json | None) -> None:
        labels = manifest and (manifest["metadata"].get("labels") or {})
        if labels != self.hosts.labels.get(name):
            self.devices.node_changed(name)
        self.hosts.set_labels(name, labels)

    def set_allocation(self, key: str, manifest: Json | None, *, verify: bool = True) -> None:
        former = self.claims.get(key)
        if manifest is None:
            self.claims.pop(key, None)
            self.departures.pop(key, None)
            self.rooms.replace(former, None)
            self._vet_again(self.resource_claims.replace_allocation(key, former, None))
            pod = self.pods.get(key)
            if former and pod and pod.node == former.holding.node:
                self._deleted_holdings[key] = former.holding
            if former and former.idle:
                # A claim that is written again must not take the pod for one that asked to be spot.
                self._vet_again([key])
            self._count(key)
            self._guess_again(former.holding.node if former else None)
            return
        spec = read_spec(AllocationSpec, manifest.get("spec"), strict=self._strict)
        holding = self._compact(Holding.stored(spec))
        if holding.manners:
            self.hosts.sharing.enable()
        pod_uid = spec.consumer.uid if spec.consumer.kind == "Pod" else None
        metadata = manifest["metadata"]
        uid, labels, annotations = (
            str(metadata.get("uid", "")),
            metadata.get("labels"),
            metadata.get("annotations"),
        )
        adopted, unconfirmed, finishing = (
            isinstance(labels, dict) and flag in labels for flag in (ADOPTED, UNCONFIRMED, FINISHING)
        )
        is_room = spec.consumer.kind in ("Reservation", "Nomination")
        kind = Room if is_room else Claim
        claim = self.claims[key] = kind(
            key,
            uid,
            spec.consumer.name,
            pod_uid,
            holding,
            metadata.get("generation", 0),
            adopted,
            unconfirmed,
            spec.server_group or "",
            (spec.held_for or HeldFor()) if is_room else None,
            finishing=finishing,
            created=_seconds(metadata.get("creationTimestamp")),
            deleted=_seconds(metadata.get("deletionTimestamp")),
            idle=spec.idle,
            notice=ReclaimNotice.read(annotations.get(RECLAIM)) if isinstance(annotations, dict) else None,
        )
        self.rooms.replace(former, claim)
        # A waiting pod may match it now.
        self._ledger.relief += is_room
        self._deleted_holdings.pop(key, None)
        self._vet_again([key, *self.resource_claims.replace_allocation(key, former, claim)])
        self._count(key)
        if former and former.uid == uid:
            claim.conflict, claim.verified = former.conflict, former.verified
        elif verify:
            self.verify(claim)
        # A guess about a foreign pod's cards gives way, but only after the claim was checked against it.
        self._guess_again(holding.node)

    def _compact(self, holding: Holding) -> Holding:
        """Return an equal holding that shares its parts with others.

        Only names that outlive pods are interned, since Python 3.12 never frees an interned string.
        """
        uses = {
            rivals[0].cell if (rivals := self._rivals.get(cell)) else cell: _shared(amount)
            for cell, amount in holding.uses.items()
        }
        containers = {_shared(name): tuple(map(intern, cards)) for name, cards in holding.containers.items()}
        node, at_bind = holding.node and intern(holding.node), _shared(holding.at_bind)
        return replace(holding, node=node, uses=uses, containers=containers, at_bind=at_bind)

    def verify(self, claim: Claim) -> None:
        """Record in the claim's `conflict` the first hard rule that it breaks."""
        claim.conflict = first_conflict(self, claim)
        claim.verified = True

    def counted(self, claim: Claim) -> Holding:
        """Return what the ledger counts for a claim: of a room, only the part in which no other lies."""
        if isinstance(claim, Room):
            return replace(claim.holding, uses=self.rooms.remainder(claim))
        return claim.holding

    def charged(self, claim: Claim) -> Holding:
        """Return what quotas, usage and cost count for a claim."""
        requested = self.requested.get(claim.key)
        return replace(claim.holding, uses=requested) if requested else self.counted(claim)

    def counts(self, key: str) -> bool:
        """Return whether the pod has a claim, a hold or a guessed holding."""
        return key in self.claims or key in self._holds or key in self._guesses

    def holding_of(self, key: str) -> Holding | None:
        """Return what a consumer is counted as holding: by its claim, or else by a guess."""
        claim = self.claims.get(key)
        return self.counted(claim) if claim else self.seat_of(key)

    def what_if(self, filters: PlacedPods | None = None) -> WhatIf:
        """Return a trial for a `with` block, at whose end the mirror and the node filters are as before."""
        return WhatIf(self, filters)

    @contextmanager
    def without(self, key: str, *others: str) -> Iterator[None]:
        """Count these pods or claims as gone, for the length of a `with` block."""
        with self.what_if() as trial:
            trial.remove(key, *others)
            yield

    def vetted(self, pod: LivePod) -> LivePod:
        """Return the pod as it really stands, whatever it says of itself. `pods` has them all so."""
        claim, stated = self.claims.get(pod.key), as_stated(pod if pod.node else self.with_claims(pod))
        if claim:
            idle = bool(claim.idle and claim.idle.spot)
            vetted = self._vetting.vetted(stated, claim.holding, adopted=claim.adopted, idle=idle)
            return under_budgets(self, vetted)
        return under_budgets(self, self._vetting.vetted(stated, self._deleted_holdings.get(pod.key)))

    def set_past_use(self, name: str, manifest: Json | None) -> None:
        """Take in the status of a PlacementQuota whose spec the catalogue has been given."""
        stored = ((manifest or {}).get("status") or {}).get("pastUse")
        reading = None
        # A status that somebody has spoilt counts as none, until the operator next writes it.
        with suppress(InputError):
            reading = read_spec(PastUseStatus, stored).to_core() if stored else None
        self.set_reading(name, reading)

    def set_reading(self, name: str, reading: Reading | None) -> None:
        """Decide by this past use of a quota from now on. A simulator gets it from its own `Meter`."""
        if self.hosts.quotas.past.put(name, reading, self.catalogue.budgets_of(name)):
            self.catalogue.version += 1
            self._vet_again(list(self.roster.unbound))

    def set_run_history(self, namespace: str, manifest: Json | None) -> None:
        """Take in a RunHistory. One that cannot be read raises InputError, and counts as none."""
        history = None
        try:
            if manifest:
                history = read_spec(RunHistorySpec, manifest.get("spec"), strict=self._strict).to_core()
        finally:
            self.run_times.set_history(namespace, history)

    def set_pod(self, key: str, pod: LivePod | None) -> None:
        self._vet_again(self._put_pod(key, pod and self.vetted(pod)))

    def _vet_again(self, keys: Iterable[str]) -> None:
        """Vet these pods again, the bound ones first, so that those keep what they have."""
        doubtful = sorted((key for key in keys if key in self.pods), key=lambda key: not self.pods[key].node)
        for key in doubtful:
            former = self.pods[key]
            pod = self.vetted(former)
            if pod is not former or pod.workload:
                doubtful += self._put_pod(key, pod)
            # A pod that its quota kept out may come in now.
            hints, before = pod.needs.hints, former.needs.hints
            if (hints.queued, hints.budgeted) != (before.queued, before.budgeted):
                self.catalogue.version += 1

    def _put_pod(self, key: str, pod: LivePod | None) -> set[str]:
        """Store a vetted pod, and return the keys of those that must be vetted again because of it."""
        former = self.pods.pop(key, None)
        if pod:
            self.pods[key] = pod
        elif former and key in self.claims:
            self.departures[key] = Departure(former, self.now())
        self.roster.replace(key, former, pod)
        self.resource_claims.replace_pod(key, former, pod)
        doubtful = self._vetting.set_pod(key, former, pod)
        for version in filter(None, (former, pod)):
            doubtful = doubtful | waiting_mates(self, version)
        if pod is None or pod.node:
            self._holds.pop(key, None)
        if pod is None:
            self._deleted_holdings.pop(key, None)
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
        """Count a pod as running with this holding, or with None as gone. Only `what_if` can undo that."""
        self._ledger.allocate(key, holding.uses if holding else {})
        uses = holding and requested_uses(self._ledger.forest, holding.node, holding.uses, pod.hints.requests)
        self.hosts.quotas.count(key, uses or {}, spot=pod.hints.bid is not None)
        occupant = None
        if holding:
            stay = self._stay_from_now(holding, pod)
            occupant = self._occupant_with(holding, Stage.RUNNING, pod.group, pod.kinds, pod.manners, stay)
        self.hosts.occupy(key, occupant)

    def _stay_from_now(self, holding: Holding, pod: Subject) -> Stay | None:
        return None if pod.run_time is UNKNOWN else Stay(self.now(), pod.run_time, holding.size)

    def stay_of(self, claim: Claim) -> Stay:
        """Return the stay of a pod's claim. A claim that has no run time goes by what its pod declares."""
        occupant = self.hosts.occupant(claim.key)
        return occupant.stay if occupant and occupant.stay else self._read_stay(claim)

    def note_refused_eviction(self, key: str) -> None:
        """Stop counting on this borrower's eviction from held room."""
        self.rooms.immovable = {one for one in (*self.rooms.immovable, key) if one in self.claims}
        self._count(key)

    def _read_stay(self, claim: Claim) -> Stay:
        pod, holding = self.pods.get(claim.key), claim.holding
        run_time = holding.at_bind.run_time if holding.at_bind else None
        if run_time is None:
            run_time = as_declared(pod) if pod else UNKNOWN
        began = claim.created or self.now()
        leaves_by: float | None = None
        if pod is None or pod.standing.leaving:
            leaves_by = pod.deadline if pod else began
        elif self.rooms.can_be_turned_out(holding) and claim.key not in self.rooms.immovable:
            leaves_by = began + holding.backfills * run_time.declared
        return Stay(began, run_time, _shared(holding.size), leaves_by)

    def _occupant_with(
        self,
        holding: Holding,
        stage: Stage,
        group: str,
        kinds: frozenset[str],
        manners: SharedCardRules | None,
        stay: Stay | None,
    ) -> Occupant:
        cards = tuple(holding.cards) if group else ()
        shared = []
        if self.hosts.sharing.enabled:
            for card in holding.cards:
                whole = self._ledger.forest.inventories(card).get(PGPU)
                if whole and holding.uses.get((card, PGPU), 0) < whole.capacity:
                    shared.append(card)
        stay = stay if stay and stay.size.cards else None
        return Occupant(holding.node or "", stage, group, cards, kinds, tuple(shared), manners, stay)

    def _occupant(self, key: str) -> Occupant | None:
        pod, claim, held = self.pods.get(key), self.claims.get(key), self._holds.get(key)
        name = (claim and claim.group) or (pod and pod.needs.hints.group)
        group, holding = claim_key(namespace_of(key), name) if name else "", claim and claim.holding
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
        manners = held[1].manners if held else holding.manners
        stay = self._stay_from_now(holding, held[1]) if held else None
        if claim:
            stay = self._read_stay(claim) if claim.pod_uid else None
        return self._occupant_with(holding, stage, group, kinds, manners, stay)

    def has_lost_its_claim(self, key: str) -> bool:
        """Return whether this process saw the pod's claim deleted while the pod was bound."""
        return key in self._deleted_holdings

    def seat_of(self, key: str) -> Holding | None:
        """Return what a bound pod without a claim is guessed to hold."""
        self.ledger.settle()
        return self._guesses.get(key)

    def holdings(self) -> Iterator[tuple[str, Holding]]:
        """Yield every consumer, as namespace/name, with what it is counted as holding."""
        self.ledger.settle()
        for key, claim in self.claims.items():
            yield claim_key(namespace_of(key), claim.consumer), self.counted(claim)
        for key, holding in self._guesses.items():
            yield claim_key(self.pods[key].namespace, self.pods[key].name), holding
        for key, holding in self.resource_claims.unrecorded.items():
            yield claim_key(namespace_of(key), self.resource_claims.by_key[key].name), holding

    def keys_on(self, node: str) -> list[str]:
        """Return the keys of the pods and the claims on a node."""
        return list(self._on_node[node])

    def _guess_again(self, node: str | None) -> None:
        guessed = self._guesses.keys() & self._on_node[node or ""]
        self._to_guess.update(key for key in guessed if self.pods[key].needs.cards.request.groups)

    def _allocate(self, key: str) -> None:
        pod, claim = self.pods.get(key), self.claims.get(key)
        holding = self._holds[key][0] if key in self._holds else None
        if claim:
            holding = self.counted(claim)
        uses = holding.uses if holding else {}
        if claim and pod and pod.node:
            # What the operator is about to write into the claim counts already.
            uses = followed(self._ledger, pod.needs, claim.holding).uses
        elif holding and not claim and (taken := self.rooms.by_uid.get(holding.takes_over or "")):
            # A hold may come to nothing, so the room goes on counting.
            uses = less(uses, [self.rooms.remainder(taken)])
        self._ledger.allocate(key, uses, tentative=not claim)
        charged = self._charge(key, holding, uses)
        occupant = self._occupant(key)
        self.hosts.occupy(key, occupant)
        self.run_times.note(key, occupant.stay if pod and claim and occupant else None)
        for room in self.rooms.note(key, holding):
            self._ledger.allocate(room.key, self.rooms.remainder(room))
            self.hosts.quotas.count(room.key, self.rooms.charged(room))
        if self.hosts.quotas:
            charged = self.rooms.charged(claim) if isinstance(claim, Room) else charged
            charged = {} if self._is_queued(key) else charged
            self.hosts.quotas.count(key, charged, tentative=not claim, spot=_is_spot(pod, holding))

    def _charge(self, key: str, holding: Holding | None, uses: Uses) -> Uses:
        """Return the uses with all that the pod requests, and note them if that is more."""
        self.requested.pop(key, None)
        if holding is None:
            return uses
        pod, requests = self.pods.get(key), holding.at_bind.requests if holding.at_bind else ()
        if key not in self.claims:
            requests = self._holds[key][1].hints.requests
        elif pod and pod.node and pod.needs.native_known and (requests or not holding.at_bind):
            requests = tuple(pod.needs.native.items())
        charged = requested_uses(self._ledger.forest, holding.node, uses, requests)
        if charged is not uses:
            self.requested[key] = charged
        return charged

    def _is_held_by_the_queue(self, key: str) -> bool:
        claim = self.claims.get(key)
        return isinstance(claim, Room) and claim.is_held_by_the_queue

    def _is_queued(self, key: str) -> bool:
        """Return whether the claim, the hold or the nomination is for pods that Kueue has admitted."""
        room = self.claims.get(key)
        if self.hosts.kueue and isinstance(room, Room):
            pods = [self.pods.get(claim_key(room.namespace, one.uid)) for one in room.held_for.nominees]
            return bool(pods) and all(pod and self.roster.is_queued(pod) for pod in pods)
        hints = (
            self.pods[key].needs.hints
            if key in self.pods
            else self._holds.get(key, (None, _ANYBODY))[1].hints
        )
        return self.hosts.kueue and hints.queued

    def set_kueue(self, *, installed: bool) -> None:
        if installed != self.hosts.kueue:
            self.hosts.kueue = installed
            self.catalogue.note_new_edition()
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

    def set_job(self, key: str, manifest: Json | None) -> None:
        self._regrouped(changed=self.roster.set_job(key, manifest))

    def set_served(self, kind: str, *, served: bool) -> None:
        self._regrouped(changed=self.roster.set_served(kind, served=served))

    def set_owner(self, kind: str, key: str, owner: Owner | None) -> None:
        self._regrouped(changed=self.roster.set_owner(kind, key, owner))

    def _regrouped(self, *, changed: bool) -> None:
        # A pod that waited for its gang may be in none now.
        self.catalogue.version += changed

    def set_daemon_set(self, key: str, manifest: Json | None) -> None:
        self._vet_again(self._vetting.set_daemon_set(key, manifest))

    def _recount(self) -> None:
        for key in (*self.claims, *self._holds):
            self._allocate(key)
        self._to_guess.update(self._guesses)
        self.resource_claims.count_again()

    def _count(self, key: str) -> None:
        pod, claim = self.pods.get(key), self.claims.get(key)
        self._allocate(key)
        if pod and pod.node and not (claim and claim.holding.node == pod.node):
            self._guesses.setdefault(key, Holding(pod.node, {}, {}))
            self._to_guess.add(key)
        elif self._guesses.pop(key, None):
            self._to_guess.discard(key)
            self._ledger.release(guess_key(key))
            self.hosts.quotas.count(guess_key(key), {})
        self._index_by_node(key, (pod and pod.node) or (claim and claim.holding.node) or "")
        for watcher in self.watchers:
            watcher(key)

    def _index_by_node(self, key: str, node: str) -> None:
        if former := self._node_of.pop(key, None):
            self._on_node.discard(former, key)
        if node:
            self._node_of[key] = node
            self._on_node.add(node, key)

    def _guess(self, key: str) -> None:
        pod = self.pods[key]
        with self._ledger.without(guess_key(key)):
            cards = self._deleted_holdings.get(key) or guess_holding(self._ledger, pod)
        holding = self._guesses[key] = followed(self._ledger, pod.needs, cards)
        self._ledger.allocate(guess_key(key), holding.uses)
        charged = requested_uses(self._ledger.forest, pod.node, holding.uses, pod.needs.native.items())
        charged = {} if self._is_queued(key) else charged
        self.hosts.quotas.count(guess_key(key), charged, spot=_is_spot(pod, None))


_Value = TypeVar("_Value")


@lru_cache(maxsize=4096, typed=True)
def _shared(value: _Value) -> _Value:
    """Return one object for equal values, of which a large fleet has few."""
    return value


def _seconds(stamp: object) -> float:
    """Return a timestamp in seconds since 1970, or 0 for what is none."""
    try:
        return datetime.fromisoformat(stamp).timestamp() if isinstance(stamp, str) else 0
    except (ValueError, OverflowError):
        return 0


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
