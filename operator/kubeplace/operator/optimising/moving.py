"""Carries out one ActionPlan. Each step can be repeated, so a restart goes on from the plan's status."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from http import HTTPStatus
from itertools import groupby

from kubeplace.api import names
from kubeplace.api.audits import Move, PlanSpec
from kubeplace.api.names import Json
from kubeplace.api.reservations import MAX_SECONDS, room_name
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.clock import now, read_stamp, stamp
from kubeplace.cluster.events import warn
from kubeplace.cluster.eviction import evict
from kubeplace.cluster.snapshot import list_all
from kubeplace.operator.conditions import write_status
from kubeplace.operator.optimising.gang_rooms import GangRooms
from kubeplace.operator.optimising.hold_releases import holds_against, no_new_holds, release_rooms
from kubeplace.operator.optimising.move_reasons import reason_for_its_tenant
from kubeplace.operator.optimising.rechecks import Rechecks, StaleError, key_of_move, name_of_move
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.placement.keys import claim_key
from kubeplace.planning import obstacles
from kubeplace.planning.holds import OVERRIDING_GOALS
from kubeplace.scheduling import node_filters
from kubeplace.state.claims import Claim
from kubeplace.state.mirror import Mirror

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
# Room that is not free at once may belong to a pod that is just ending.
_ROOM_SECONDS = 5.0
_STRAY_SECONDS = 5.0


class FailedError(Exception):
    """A pod was evicted, and its replacement did not do as planned."""


class WithdrawnError(Exception):
    """The plan was cancelled or deleted."""


async def _polling(seconds: float) -> AsyncIterator[None]:
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(pause := min(pause * 1.3, _LONGEST_PAUSE))
        yield


class Moving:
    """`status` has a state for each move, and is written at each change."""

    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        checks: Rechecks,
        plan: Json,
        spec: PlanSpec,
        withdrawn: Callable[[], bool],
        gangs: GangRooms | None = None,
    ) -> None:
        self._gangs = gangs
        self._client, self._mirror, self._checks, self._withdrawn = client, mirror, checks, withdrawn
        self._metadata, self._spec, self.status = plan["metadata"], spec, plan["status"]
        self._timeout = spec.move_timeout_seconds

    async def run(self) -> None:
        moves = self._spec.moves
        for _, numbers in groupby(range(len(moves)), lambda number: moves[number].batch):
            await self._run_batch(list(numbers))

    async def _run_batch(self, numbers: list[int]) -> None:
        moves = self._spec.moves
        undone = [number for number in numbers if self._state(number) != "Done"]
        left = [number for number in undone if not moves[number].gang]
        planned = [number for number in left if self._state(number) == "Planned"]
        members = [moves[number] for number in undone if moves[number].gang]
        if planned == left and left:
            await self._check_batch([moves[number] for number in planned])
        with no_new_holds(self._mirror):
            if members and all(self._state(number) == "Planned" for number in numbers):
                await self._gang_rooms.hold(members, self._seconds_for(len(left)))
            for number in planned:
                await self._reserve(number, len(left))
            for number in planned:
                await self._wait_for_room(number)
            await self._release_own_holds([moves[number] for number in planned])
        for number in left:
            if moves[number].action != "Admit":
                await self._evict(number, [moves[n] for n in undone if moves[n].action == "Admit"])
            # The gang need not wait until the last replacement is ready.
            if members and number == left[-1]:
                await self._gang_rooms.hand_over()
            await self._finish(number)
        if members:
            await self._gang_rooms.hand_over()
            await self._wait_for_gang(members)
            await self._record_gang([number for number in numbers if moves[number].gang])

    @property
    def _gang_rooms(self) -> GangRooms:
        if self._gangs is None:
            raise FailedError("this operator cannot hold room for a gang")
        return self._gangs

    async def _check_batch(self, batch: list[Move]) -> None:
        self._unless_withdrawn()
        for move in batch:
            if move.action != "Admit":
                await self._checks.check_pod(move, await self._checks.live_pod(move))
        if self._spec.goal == "consolidate":
            await self._checks.check_emptying(batch)
        if self._spec.goal == "drain":
            # The moves before the last make way for it, on other nodes.
            await self._checks.check_cordon(batch[-1])

    def _seconds_for(self, batch_size: int) -> int:
        """Return the longest that a batch may take."""
        return min(3 * self._timeout * batch_size + (self._spec.stop_seconds or 0) + 600, MAX_SECONDS)

    def _state(self, number: int) -> str:
        return str(self.status["moves"][number]["state"])

    def _unless_withdrawn(self) -> None:
        if self._withdrawn():
            raise WithdrawnError

    async def _record(self, number: int, state: str, **more: str) -> None:
        self.status["moves"][number] = {"state": state, "since": stamp(), **more}
        await self._write_status()

    async def _record_gang(self, numbers: list[int]) -> None:
        for number in numbers:
            move = self._spec.moves[number]
            itself = {} if move.expected else {"replacement": move.pod.name}
            self.status["moves"][number] = {"state": "Done", "since": stamp(), **itself}
        await self._write_status()

    async def _write_status(self) -> None:
        states = self.status["moves"]
        self.status["progress"] = f"{sum(one['state'] == 'Done' for one in states)}/{len(states)}"
        address = path("actionplans", self._metadata["name"])
        if not await write_status(self._client, address, {"metadata": self._metadata}, self.status):
            raise WithdrawnError

    def _reservation(self, number: int) -> tuple[str, str]:
        """Its name and its address."""
        name = f"plan-{self._metadata['uid']}-{number}"
        return name, path("reservations", name, self._spec.moves[number].namespace)

    async def _reserve(self, number: int, batch_size: int) -> None:
        """It matches no pod until the move's turn, or a replacement could take the room of a later one."""
        move, (name, address) = self._spec.moves[number], self._reservation(number)
        if await self._client.get(address):
            return
        owner = {"kind": "ActionPlan", "name": self._metadata["name"], "uid": self._metadata["uid"]}
        spec: Json = {"place": move.to.manifest(), "ttlSeconds": self._seconds_for(batch_size)}
        spec["place"].pop("cards", None)
        spec |= {"ownerUid": move.pod.uid} if move.action == "Admit" else {"paused": move.action == "Stop"}
        metadata = {
            "name": name,
            "labels": {names.PLAN: self._metadata["uid"]},
            "ownerReferences": [{"apiVersion": names.API_VERSION, **owner}],
        }
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": "Reservation",
            "metadata": metadata,
            "spec": spec,
        }
        try:
            await self._client.create(path("reservations", namespace=move.namespace), manifest)
        except ClusterError as error:
            if error.status != HTTPStatus.CONFLICT and error.refused:
                raise StaleError(f"no Reservation can be made for {name_of_move(move)}: {error}") from None
            raise

    async def _read(self, number: int) -> tuple[Json, Claim | None]:
        """The Reservation's status, with the time of its creation; and its room."""
        found = await self._client.get(self._reservation(number)[1])
        if found is None:
            return {"phase": "deleted"}, None
        metadata = found["metadata"]
        room = self._mirror.claims.get(claim_key(metadata["namespace"], room_name(metadata["uid"], 0)))
        return found.get("status", {}) | {"created": metadata["creationTimestamp"]}, room

    async def _wait_for_room(self, number: int) -> None:
        began, status = time.monotonic(), dict[str, object]()
        async for _ in _polling(self._timeout):
            status, _room = await self._read(number)
            if status.get("phase") in ("Held", "Taken"):
                return
            if status.get("phase") and time.monotonic() - began > _ROOM_SECONDS:
                break
            if status.get("phase") == "Pending" and self._spec.goal in OVERRIDING_GOALS:
                await release_rooms(self._client, holds_against(self._mirror, [self._spec.moves[number]]))
        raise self._lost(number, status)

    async def _release_own_holds(self, batch: list[Move]) -> None:
        """Give back what the queue holds elsewhere for the pods that now have the plan's room."""
        held = self._mirror.rooms.held()
        admitted = (name_of_move(move) for move in batch if move.action == "Admit")
        await release_rooms(self._client, (room for name in admitted for room in held.get(name, ())))

    def _lost(self, number: int, status: Json) -> StaleError:
        move = self._spec.moves[number]
        said = next((one["message"] for one in status.get("conditions", ())), "")
        why = said or f"its Reservation is {str(status.get('phase', 'not served')).lower()}"
        return StaleError(f"{move.to.node_name} no longer has room for {name_of_move(move)}: {why}")

    async def _evict(self, number: int, admits: list[Move]) -> None:
        """`admits` are the waiting pods that this is for."""
        move, refusal = self._spec.moves[number], ""
        async for _ in _polling(self._timeout):
            pod = await self._checks.live_pod(move)
            if pod is None and self._state(number) == "Started":
                await self._open(number)
                return
            self._unless_withdrawn()
            await self._checks.check_pod(move, pod)
            await self._check_admits(admits)
            status, room = await self._read(number)
            if status.get("phase") != "Held" or not (pod and room):
                raise self._lost(number, status)
            await self._checks.check_destination(move, pod, room)
            if self._state(number) == "Planned":
                await self._record(number, "Started")
            # The room opens for the shortest time that it can, and not while a budget refuses.
            if not (refusal := await self._ask_to_evict(move, dry=True)):
                await self._open(number)
                if not (refusal := await self._ask_to_evict(move, dry=False)):
                    about = {"kind": "Pod", "namespace": move.namespace, **move.pod.manifest()}
                    reason = reason_for_its_tenant(self._spec.goal, move)
                    message = f"ActionPlan {self._metadata['name']} evicted it: {reason}"
                    await warn(self._client, about, "Moved", message, {"component": FIELD_MANAGER})
                    return
        raise StaleError(
            f"{name_of_move(move)} could not be evicted within {self._timeout} seconds: {refusal}"
        )

    async def _check_admits(self, admits: list[Move]) -> None:
        members = [admit for admit in admits if admit.gang]
        if members:
            await self._gang_rooms.check(members)
        for admit in admits:
            if not admit.gang:
                await self._checks.check_pod(admit, await self._checks.live_pod(admit))

    async def _wait_for_gang(self, members: list[Move]) -> None:
        """Wait until those that exist are bound. Room for the expected ones outlasts the plan."""
        async for _ in _polling(self._timeout):
            if self._gang_rooms.has_started(members):
                return
            self._unless_withdrawn()
        raise FailedError(f"the gang {members[0].gang} was not bound within {self._timeout} seconds")

    async def _open(self, number: int) -> None:
        move = self._spec.moves[number]
        await self._client.patch(
            self._reservation(number)[1], {"spec": {"ownerUid": move.controller and move.controller.uid}}
        )
        async for _ in _polling(self._timeout):
            status, room = await self._read(number)
            if status.get("phase") == "Taken" or (room and room.held_for and room.held_for.owner_uid):
                return
            if status.get("phase") != "Held":
                break
        raise self._lost(number, (await self._read(number))[0])

    async def _ask_to_evict(self, move: Move, *, dry: bool) -> str:
        return await evict(self._client, move.namespace, move.pod.name, move.pod.uid, dry=dry)

    async def _finish(self, number: int) -> None:
        """An evicted pod's replacement gets its room even if the plan is cancelled meanwhile."""
        move = self._spec.moves[number]
        if move.action == "Stop":
            since = read_stamp(self.status["moves"][number]["since"]) or now()
            stopped_for = max((now() - since).total_seconds(), 0)
            async for _ in _polling((self._spec.stop_seconds or 0) - stopped_for):
                if self._withdrawn():
                    break
            await self._client.patch(self._reservation(number)[1], {"spec": {"paused": False}})
        replacement = await self._wait_for_taker(number)
        if move.action != "Admit":
            await self._wait_until_settled(move, replacement)
        await self._record(number, "Done", replacement=replacement)
        if found := await self._client.get(address := self._reservation(number)[1]):
            await self._client.delete(address, found["metadata"]["uid"])

    async def _wait_for_taker(self, number: int) -> str:
        move, looked = self._spec.moves[number], time.monotonic()
        async for _ in _polling(self._timeout):
            status, room = await self._read(number)
            if status.get("phase") == "Taken":
                return str(status["rooms"][0]["takenBy"])
            if move.action == "Admit":
                pod = await self._checks.live_pod(move)
                if pod and pod["spec"].get("nodeName"):
                    return move.pod.name
                await self._checks.check_pod(move, pod)
                self._unless_withdrawn()
            elif time.monotonic() - looked > _STRAY_SECONDS:
                await self._check_for_a_stray(move, status.get("created", ""), room)
                looked = time.monotonic()
            if status.get("phase") != "Held":
                raise FailedError(str(self._lost(number, status)))
        who = name_of_move(move) if move.action == "Admit" else f"the replacement of {name_of_move(move)}"
        raise FailedError(f"{who} was not bound within {self._timeout} seconds")

    async def _check_for_a_stray(self, move: Move, created: str, room: Claim | None) -> None:
        """The replacement has been bound, but not in its room."""
        known = {state.get("replacement") for state in self.status["moves"]}
        for pod in await list_all(self._client, "Pod", "pods", None, move.namespace):
            metadata, node = pod["metadata"], pod["spec"].get("nodeName")
            sibling = (
                move.controller and (obstacles.controller_of(pod) or {}).get("uid") == move.controller.uid
            )
            new = metadata["creationTimestamp"] >= created and metadata["uid"] != move.pod.uid
            claim = self._mirror.claims.get(claim_key(move.namespace, metadata["uid"]))
            if (
                sibling
                and new
                and node
                and metadata["name"] not in known
                and claim
                and room
                and claim.holding.takes_over != room.uid
            ):
                raise FailedError(
                    f"{metadata['name']}, which replaces {name_of_move(move)}, was placed on {node} instead"
                )

    async def _wait_until_settled(self, move: Move, replacement: str) -> None:
        """The replacement is ready, and the old pod has left its cards, unless its node cannot say so."""
        waiting_for = ""
        async for _ in _polling(self._timeout):
            pod = await self._client.get(path("pods", replacement, move.namespace))
            if pod and not obstacles.is_ready(pod) and pod["status"].get("phase") != "Succeeded":
                waiting_for = f"{replacement}, which replaces {name_of_move(move)}, did not get ready"
            elif key_of_move(move) in self._mirror.claims and await self._is_up(move.from_node):
                waiting_for = f"{name_of_move(move)} did not end"
            else:
                return
            if self._withdrawn():
                return
        raise FailedError(f"{waiting_for} within {self._timeout} seconds")

    async def _is_up(self, name: str | None) -> bool:
        node = name and await self._client.get(path("nodes", name))
        return bool(node and node_filters.is_ready(node))
