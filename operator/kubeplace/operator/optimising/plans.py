"""Runs approved ActionPlans, one at a time, and keeps the status of the others."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

import msgspec
from msgspec import Raw

from kubeplace.api import names
from kubeplace.api.audits import PlanSpec, is_object_name
from kubeplace.api.names import Json
from kubeplace.api.schema import read_spec
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.clock import read_stamp, stamp
from kubeplace.cluster.queue import WorkQueue
from kubeplace.cluster.snapshot import list_all
from kubeplace.cluster.watch import Watch
from kubeplace.operator.conditions import INVALID, attempt, validity, write_status
from kubeplace.operator.optimising.gang_rooms import GangRooms
from kubeplace.operator.optimising.moving import FailedError, Moving, WithdrawnError
from kubeplace.operator.optimising.rechecks import Rechecks, StaleError
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.forest import Fault
from kubeplace.placement.names import DISABLED
from kubeplace.state.mirror import Mirror

log = logging.getLogger(__name__)

_NEXT = "the next plan"


def phase_of(plan: Json) -> str:
    return str(plan.get("status", {}).get("phase", ""))


def _is_due(plan: Json) -> bool:
    if phase_of(plan) not in ("", "Recommended"):
        return phase_of(plan) == "Running"
    said_invalid = any(
        (one["reason"], one["observedGeneration"]) == (INVALID, plan["metadata"]["generation"])
        for one in plan.get("status", {}).get("conditions", ())
    )
    return plan["spec"]["decision"] == "Approved" and not said_invalid


def _read(plan: Json) -> PlanSpec:
    spec = read_spec(PlanSpec, plan["spec"])
    spec.check()
    for number, move in enumerate(plan["status"].get("moves", ()) if phase_of(plan) == "Running" else ()):
        if move["state"] == "Started" and not read_stamp(move.get("since")):
            raise InputError(f"status.moves.{number}.since: {quote(move.get('since'))} is not a time")
    return spec


class PlanSync:
    """`idle` is told whenever no plan is left to run. Without `gangs`, a plan for a gang fails."""

    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        checks: Rechecks,
        idle: Callable[[], None],
        gangs: GangRooms | None = None,
    ) -> None:
        self._gangs = gangs
        self._client, self._mirror, self._checks, self._idle = client, mirror, checks, idle
        # Without their moves.
        self.plans: dict[str, Json] = {}
        self._running = ""
        self._others = WorkQueue("plan", self._settle, 1)
        self._runner = WorkQueue("running", self._run_next, 1)
        self.watch = Watch(client, "actionplans", self._set)

    @property
    def busy(self) -> bool:
        return self._runner.busy_with(_NEXT) or any(map(_is_due, self.plans.values()))

    async def run(self) -> None:
        self._runner.add(_NEXT)
        await asyncio.gather(self._others.run(), self._runner.run())

    def _set(self, name: str, raw: Raw | None) -> None:
        self.plans.pop(name, None)
        if raw is not None:
            self.note(msgspec.json.decode(raw, type=Json))
        self._idle()

    def note(self, plan: Json) -> None:
        name, status = plan["metadata"]["name"], plan.get("status", {})
        plan["metadata"].pop("managedFields", None)
        brief = {
            "metadata": plan["metadata"],
            "spec": {"decision": plan["spec"]["decision"]},
            "status": {key: status[key] for key in ("phase", "disabled", "conditions") if key in status},
        }
        self.plans.setdefault(name, brief)
        self._others.add(name)
        if _is_due(brief):
            self._runner.add(_NEXT)

    async def _settle(self, name: str) -> None:
        plan = None if name == self._running else await self._client.get(path("actionplans", name))
        if plan is None or phase_of(plan) == "Running":
            return
        status, cancelled = dict(plan.get("status", {})), plan["spec"]["decision"] == "Cancelled"
        if phase_of(plan) in ("", "Recommended"):
            status |= {"phase": "Cancelled" if cancelled else "Recommended"}
            status["progress"] = f"0/{len(plan['spec'].get('moves', ()))}"
            status["conditions"] = validity(attempt(_read, plan), plan)
        if cancelled and status.get("disabled"):
            await self._set_disabled(plan, disabled=False)
            status["disabled"] = False
        await self._write_unless_changed(plan, status)

    async def _write_unless_changed(self, plan: Json, status: Json) -> bool:
        """A plan that has changed comes through the watch again."""
        try:
            return await write_status(
                self._client, path("actionplans", plan["metadata"]["name"]), plan, status, unchanged=True
            )
        except ClusterError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        return False

    async def _run_next(self, _: str) -> None:
        due = [plan for plan in self.plans.values() if _is_due(plan)]
        due.sort(key=lambda plan: (phase_of(plan) != "Running", plan["metadata"]["creationTimestamp"]))
        for name in (plan["metadata"]["name"] for plan in due):
            if (plan := await self._client.get(path("actionplans", name))) and _is_due(plan):
                self._running = name
                try:
                    await self._run(plan)
                finally:
                    self._running = ""
                    self._others.add(name)
                self._runner.add(_NEXT)
                return
        # Those of a plan that ended just before a restart.
        await self._release(names.PLAN)
        asyncio.get_running_loop().call_soon(self._idle)

    async def _run(self, plan: Json) -> None:
        """A passing error of the API server leaves it Running, and the queue tries again."""
        name, uid, count = (
            plan["metadata"]["name"],
            plan["metadata"]["uid"],
            len(plan["spec"].get("moves", ())),
        )
        spec = attempt(_read, plan)
        verdict: Json = {"conditions": validity(spec, plan)}
        if phase_of(plan) != "Running":
            if isinstance(spec, Fault):
                # It waits to be corrected, and the others go ahead.
                await self._write_unless_changed(plan, plan.get("status", {}) | verdict)
                return
            status = verdict | {
                "phase": "Running",
                "progress": f"0/{count}",
                "moves": [{"state": "Planned"}] * count,
            }
            status["disabled"] = bool(plan["spec"].get("disable"))
            if not await self._write_unless_changed(plan, status):
                return
            plan["status"] = status

        def withdrawn() -> bool:
            current = self.plans.get(name)
            return (
                not current or current["metadata"]["uid"] != uid or current["spec"]["decision"] == "Cancelled"
            )

        try:
            if isinstance(spec, Fault):
                raise FailedError(spec.message)
            if len(plan["status"].setdefault("moves", [])) != count:
                raise StaleError("its moves were edited while it ran")
            moving = Moving(self._client, self._mirror, self._checks, plan, spec, withdrawn, self._gangs)
            await self._set_disabled(plan, disabled=True)
            await moving.run()
            end = {"phase": "Succeeded"}
        except WithdrawnError:
            end = {"phase": "Cancelled"}
        except (StaleError, FailedError, InputError) as error:
            end = {"phase": "Stale" if isinstance(error, StaleError) else "Failed", "message": str(error)}
        except ClusterError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                raise
            # It would be refused each time, and no other plan would ever run.
            end = {"phase": "Failed", "message": str(error)}
        log.info("plan %s: %s", name, " ".join(end.values()))
        final = plan["status"] | verdict | end | {"finished": stamp()}
        await write_status(self._client, path("actionplans", name), {"metadata": plan["metadata"]}, final)
        await self._release(f"{names.PLAN}={uid}")

    async def _release(self, selector: str) -> None:
        if self._gangs:
            await self._gangs.release()
        for found in await list_all(self._client, "Reservation", "reservations", {"labelSelector": selector}):
            metadata = found["metadata"]
            await self._client.delete(
                path("reservations", metadata["name"], metadata["namespace"]), metadata["uid"]
            )

    async def _set_disabled(self, plan: Json, *, disabled: bool) -> None:
        """Take the plan's providers out of service, or give them back. A whole node is cordoned too.

        The plan writes under a field manager of its own, so it takes back nobody else's trait or cordon.
        """
        manager = f"kubeplace-plan-{plan['metadata']['uid']}"
        for name in filter(is_object_name, plan["spec"].get("disable", ())):
            if found := await self._client.get(address := path("resourceproviders", name)):
                metadata = {"name": name, "uid": found["metadata"]["uid"]}
                manifest: Json = {
                    "apiVersion": names.API_VERSION,
                    "kind": "ResourceProvider",
                    "metadata": metadata,
                }
                manifest |= {"spec": {"traits": [DISABLED]}} if disabled else {}
                await self._client.apply(address, manifest, manager)
                node = found.get("spec", {}).get("nodeName")
                if node:
                    await self._set_cordoned(node, manager, cordoned=disabled)

    async def _set_cordoned(self, name: str, manager: str, *, cordoned: bool) -> None:
        """Cordon the node or take that back. The trait alone does not keep other schedulers' pods off."""
        node = await self._client.get(path("nodes", name))
        if node is None:
            return
        metadata = {"name": name, "uid": node["metadata"]["uid"]}
        manifest: Json = {"apiVersion": "v1", "kind": "Node", "metadata": metadata}
        if cordoned:
            manifest["spec"] = {"unschedulable": True}
        try:
            await self._client.apply(path("nodes", name), manifest, manager)
        except ClusterError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            # The role of an earlier release lacks this right, and its plans must still run.
            log.warning("cannot change the cordon of %s: %s", name, error)
