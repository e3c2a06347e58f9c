"""Keeps each Reservation's rooms claimed until a pod has taken them over, or it expires."""

import asyncio
from datetime import datetime

from kubeplace.api.names import Json
from kubeplace.api.reservations import ReservationSpec, room_name
from kubeplace.api.resources import RESERVED
from kubeplace.api.schema import read_spec
from kubeplace.cluster import claims
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import JSON_PATCH, Client, path
from kubeplace.cluster.clock import now, read_stamp, stamp
from kubeplace.cluster.queue import WorkQueue
from kubeplace.cluster.watch import Watch
from kubeplace.operator.conditions import INVALID, Condition, attempt, stamped, validity, write_status
from kubeplace.operator.nodes import NodeSync
from kubeplace.operator.reservations.rooms import RoomFinder, check_request
from kubeplace.placement.errors import InputError
from kubeplace.placement.forest import Fault
from kubeplace.placement.keys import claim_key
from kubeplace.state.claims import Claim, Room
from kubeplace.state.consumers import Consumer

_LOOK_SECONDS = 0.5
_CLAIM_SECONDS = 20.0


class ReservationSync:
    def __init__(self, client: Client, cache: Cache, nodes: NodeSync) -> None:
        self._client, self._cache, self._mirror, self._nodes = client, cache, cache.mirror, nodes
        # One worker, so that two Reservations never pick the same room.
        self._queue = WorkQueue("reservation", self._sync, 1)
        self.watch = Watch(client, "reservations", lambda key, _: self._queue.add(key), spec_only=True)
        # Of those that hold room or want some: whether they want more.
        self._lacking: dict[str, bool] = {}
        # By a room's key, also for a moment after it has gone: its Reservation's.
        self._owners: dict[str, str] = {}
        self._finder: tuple[int, RoomFinder] | None = None

    async def run(self) -> None:
        for room in self._mirror.rooms.by_uid.values():
            self.consumer_changed(room.key)
        await asyncio.gather(self._queue.run(), self._follow_the_ledger())

    def consumer_changed(self, key: str) -> None:
        claim = self._mirror.claims.get(key)
        if isinstance(claim, Room) and not claim.is_nomination:
            self._owners[key] = claim.owner
        room = claim and self._mirror.rooms.by_uid.get(claim.holding.takes_over or "")
        if owner := self._owners.get(room.key if room else key):
            self._queue.add(owner)
        if claim is None:
            self._owners.pop(key, None)

    async def _follow_the_ledger(self) -> None:
        fleet, relief = object(), -1
        while True:
            ledger = self._mirror.ledger
            changed = fleet != (fleet := (ledger.epoch, self._nodes.version, self._mirror.catalogue.version))
            relieved = relief != (relief := ledger.relief)
            for key, lacking in self._lacking.items():
                if changed or (relieved and lacking):
                    self._queue.add(key)
            await asyncio.sleep(_LOOK_SECONDS)

    def _room_finder(self) -> RoomFinder:
        if self._finder is None or self._finder[0] != self._nodes.version:
            self._finder = self._nodes.version, RoomFinder(self._mirror, self._nodes.nodes)
        return self._finder[1]

    async def _sync(self, key: str) -> None:
        """Write the status, and then release rooms. Otherwise a restart would hold a taken room again."""
        namespace, _, name = key.partition("/")
        address = path("reservations", name, namespace)
        manifest, kept = await self._client.get(address), set[str]()
        self._lacking.pop(key, None)
        if manifest and "deletionTimestamp" not in manifest["metadata"]:
            status, kept = await self._reconcile(key, manifest)
            await write_status(self._client, address, manifest, status)
        for room in self._mirror.rooms.in_namespace(namespace):
            if room.consumer == name and room.holding.supply == RESERVED and room.key not in kept:
                await claims.release(self._client, room.key, room.uid)

    async def _reconcile(self, key: str, manifest: Json) -> tuple[Json, set[str]]:
        """Return its status, and the keys of the rooms that it keeps."""
        metadata, former = manifest["metadata"], manifest.get("status", {})
        outcome = attempt(_read, manifest)
        if isinstance(outcome, Fault):
            return self._stand_still(key, manifest, outcome)
        spec, start, end = outcome
        moment, recorded = now(), {entry["slot"]: entry for entry in former.get("rooms", ())}
        entries, kept, trouble = list[Json](), set[str](), ("", "")
        for slot in range(spec.count):
            room_key = claim_key(metadata["namespace"], room_name(metadata["uid"], slot))
            room, entry = self._mirror.claims.get(room_key), recorded.get(slot, {})
            if "takenBy" in entry:
                entries.append(entry)
            elif room and (taker := self._taker(room)):
                entries.append(_entry(slot, room) | {"takenBy": taker})
            elif not start <= moment < end:
                continue
            elif room and not self._is_sound(room, spec, recorded=entry == _entry(slot, room)):
                trouble = (
                    trouble if trouble[0] else ("NoRoom", "its room was lost, and another is being sought")
                )
            elif room or not trouble[0]:
                found = room or await self._claim(metadata, spec, slot)
                if isinstance(found, Claim):
                    await self._update_terms(found, spec)
                    entries.append(_entry(slot, found))
                    kept.add(room_key)
                else:
                    trouble = found
        taken = len(entries) - len(kept)
        phase = "Taken" if taken == spec.count else _phase(moment, start, end, lacking=bool(trouble[0]))
        if phase not in ("Taken", "Expired"):
            self._queue.add_after(key, ((start if moment < start else end) - moment).total_seconds())
            self._lacking[key] = phase == "Pending"
        ready = Condition("Ready", phase == "Held", trouble[0] or phase, trouble[1])
        status = {"phase": phase, "held": len(kept), "taken": taken, "expires": stamp(end), "rooms": entries}
        return status | {"conditions": stamped([ready], former, metadata["generation"])}, kept

    def _stand_still(self, key: str, manifest: Json, fault: Fault) -> tuple[Json, set[str]]:
        """An invalid Reservation takes no room, and keeps what it has until its last good end."""
        metadata, former = manifest["metadata"], manifest.get("status", {})
        end, moment = read_stamp(former.get("expires")), now()
        entries, kept = list[Json](), set[str]()
        for entry in former.get("rooms", ()):
            room_key = claim_key(metadata["namespace"], room_name(metadata["uid"], entry["slot"]))
            room = self._mirror.claims.get(room_key)
            if "takenBy" in entry:
                entries.append(entry)
            elif room and (taker := self._taker(room)):
                entries.append(entry | {"takenBy": taker})
            elif room and end and moment < end:
                entries.append(entry)
                kept.add(room_key)
                self._queue.add_after(key, (end - moment).total_seconds())
        phase = former["phase"] if former.get("phase") in ("Taken", "Expired") else "Pending"
        status = {"phase": phase, "held": len(kept), "taken": len(entries) - len(kept), "rooms": entries}
        return former | status | {"conditions": validity(fault, manifest)}, kept

    def _taker(self, room: Claim) -> str:
        """Return the name of the bound pod that took the room. An unbound one may yet withdraw."""
        pods = (self._mirror.pods.get(claim.key) for claim in self._mirror.rooms.takers(room))
        return next((pod.name for pod in pods if pod and pod.node), "")

    def _is_sound(self, room: Claim, spec: ReservationSpec, *, recorded: bool) -> bool:
        """Return whether to keep the room. One that is not on record may never have had its verdict."""
        if not (room.verified or recorded):
            self._mirror.verify(room)
        return bool(self._mirror.rooms.takers(room)) or not (
            room.conflict or self._room_finder().is_useless(room, spec)
        )

    async def _claim(self, metadata: Json, spec: ReservationSpec, slot: int) -> Claim | tuple[str, str]:
        """Return a new verified room, or else the reason and the message for why there is none."""
        try:
            found = self._room_finder().find(metadata["namespace"], f"{metadata['name']}-{slot}", spec)
        except InputError as error:
            return INVALID, str(error)
        if isinstance(found, str):
            return "NoRoom", found
        async with asyncio.timeout(_CLAIM_SECONDS):
            room = await claims.create(
                self._client, self._cache, Consumer.reservation(metadata, spec, slot), found
            )
        return ("NoRoom", f"another claim came first. {room.conflict}") if room.conflict else room

    async def _update_terms(self, room: Claim, spec: ReservationSpec) -> None:
        if room.held_for and room.held_for.manifest() != spec.held_for():
            patch = [{"op": "add", "path": "/spec/heldFor", "value": spec.held_for()}]
            await self._client.patch(claims.allocation_path(room.key), patch, JSON_PATCH)


def _read(manifest: Json) -> tuple[ReservationSpec, datetime, datetime]:
    """Return its spec, its start and its end."""
    spec = read_spec(ReservationSpec, manifest["spec"])
    if not spec.place:
        check_request(spec)
    return spec, *spec.window(datetime.fromisoformat(manifest["metadata"]["creationTimestamp"]))


def _phase(moment: datetime, start: datetime, end: datetime, *, lacking: bool) -> str:
    """Return the phase of a Reservation whose rooms have not all been taken."""
    if moment >= end:
        return "Expired"
    if moment < start:
        return "Scheduled"
    return "Pending" if lacking else "Held"


def _entry(slot: int, room: Claim) -> Json:
    return {"slot": slot, "node": room.holding.node, "cards": room.holding.describe_cards()}
