"""Runs each Audit when it is due, and stores what it yields.

The planning is a process of its own: it needs whole manifests, takes seconds of CPU, and may run a plugin.
"""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from http import HTTPStatus

import msgspec
from croniter import CroniterBadDateError, croniter
from msgspec import Raw

from kubeplace.api import names
from kubeplace.api.audits import AuditSpec
from kubeplace.api.names import Json, derived
from kubeplace.api.schema import read_spec, reading
from kubeplace.cluster.auditing import check_audit
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.clock import now, read_stamp, stamp
from kubeplace.cluster.queue import WorkQueue
from kubeplace.cluster.watch import Watch
from kubeplace.operator.conditions import INVALID, Condition, attempt, ready, stamped, write_status
from kubeplace.operator.optimising.plans import PlanSync, phase_of
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.forest import Fault

_PLANNING_SECONDS = 600
_RETRY = timedelta(minutes=2)
# A run for the night is not made up for at noon.
_LATEST = timedelta(hours=1)
_KEPT_PLANS = 5
_OFF = "the optimiser is off: set optimiser.enabled in the chart, or give the operator --optimiser"


class AuditSync:
    """`planner` is a command that takes an Audit on standard input. Without `plans`, no Audit runs."""

    def __init__(self, client: Client, planner: Sequence[str], plans: PlanSync | None) -> None:
        self._client, self._planner, self._plans = client, planner, plans
        self.queue = WorkQueue("audit", self._sync, 1)
        self.watch = Watch(client, "audits", self._set, spec_only=True)
        self._postponed: set[str] = set()

    def _set(self, name: str, _: Raw | None) -> None:
        self.queue.add(name)

    def resume(self) -> None:
        while self._postponed and not (self._plans and self._plans.busy):
            self.queue.add(self._postponed.pop())

    async def _sync(self, name: str) -> None:
        audit = await self._client.get(address := path("audits", name))
        if audit is None:
            return
        status = dict(audit.get("status", {}))
        status.pop("nextRun", None)
        # Compiling its rules may take a second.
        fault = await asyncio.to_thread(attempt, _check, audit) if self._plans else None
        if self._plans is None:
            said = Condition("Ready", False, "OptimiserOff", _OFF)
        elif isinstance(fault, Fault):
            said = ready(fault, "")
        elif (due := _due(audit)) is None or due > now():
            said = _unchanged(audit)
        elif self._plans.busy:
            # A plan that is half done makes a poor snapshot.
            self._postponed.add(name)
            return
        else:
            status, said = await self._run(audit, self._plans)
        status["conditions"] = stamped([said], status, audit["metadata"]["generation"])
        if self._plans and not fault and (due := _due(audit | {"status": status})):
            status["nextRun"] = stamp(due)
            self.queue.add_after(name, (due - now()).total_seconds())
        await write_status(self._client, address, audit, status)

    async def _run(self, audit: Json, plans: PlanSync) -> tuple[Json, Condition]:
        former = audit.get("status", {})
        status = {
            "runs": former.get("runs", 0) + 1,
            "lastRun": stamp(),
            "conditions": former.get("conditions", []),
        }
        try:
            result = await self._plan(audit)
        except InputError as error:
            return status, Condition("Ready", False, "Failed", str(error))
        spec, count = result["plan"], result["findingsInAll"]
        status |= {"findings": result["findings"], "indicators": spec["indicators"]}
        found = f"{count} finding{'s' * (count != 1)}"
        wanted = (spec["moves"] or spec["disable"]) and not audit["spec"].get("reportOnly")
        if wanted:
            status["plan"] = await self._store(audit, spec, status["runs"], plans)
        await self._retire(audit, status.get("plan"), plans)
        if not wanted:
            reason = "Reported" if audit["spec"].get("reportOnly") else "NothingToDo"
            return status, Condition("Ready", True, reason, f"No plan; {found}")
        moves = len(spec["moves"])
        return status, Condition("Ready", True, "Planned", f"{moves} move{'s' * (moves != 1)}; {found}")

    async def _plan(self, audit: Json) -> Json:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*self._planner, stdin=pipe, stdout=pipe, stderr=pipe)
        manifest = {"kind": "Audit", "metadata": {"name": audit["metadata"]["name"]}, "spec": audit["spec"]}
        try:
            async with asyncio.timeout(_PLANNING_SECONDS):
                out, said = await process.communicate(msgspec.json.encode(manifest))
        except TimeoutError:
            raise InputError(f"planning took over {_PLANNING_SECONDS} seconds; narrow the scope") from None
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            last = said.decode(errors="replace").strip().rpartition("\n")[2].removeprefix("error: ")[:1000]
            raise InputError(
                last or f"planning ended with status {process.returncode}; is the operator's memory enough?"
            )
        return msgspec.json.decode(out, type=Json)

    async def _store(self, audit: Json, spec: Json, run: int, plans: PlanSync) -> str:
        """A plan that waits for approval stays, if the new one would be the same."""
        metadata, automatic = audit["metadata"], audit["spec"].get("automatic")
        last = audit.get("status", {}).get("plan")
        waiting = last and not automatic and await self._client.get(path("actionplans", last))
        if (
            waiting
            and phase_of(waiting) == "Recommended"
            and waiting["spec"]["decision"] == "Pending"
            and all(waiting["spec"].get(key) == spec[key] for key in spec.keys() - {"indicators"})
        ):
            return str(last)
        name = derived(f"{metadata['name']}-{run}")
        owner = {
            "apiVersion": names.API_VERSION,
            "kind": "Audit",
            "name": metadata["name"],
            "uid": metadata["uid"],
        }
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": "ActionPlan",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": spec | {"audit": metadata["name"], "decision": "Approved" if automatic else "Pending"},
        }
        try:
            plans.note(await self._client.create(path("actionplans"), manifest))
        except ClusterError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            # Ours from just before a restart; or a deleted namesake's, which is about to go.
            if not _is_of(await self._client.get(path("actionplans", name)), audit):
                raise
        return name

    async def _retire(self, audit: Json, current: str | None, plans: PlanSync) -> None:
        """Earlier plans can no longer be approved, and only the latest few stay."""
        own = [plan for name, plan in plans.plans.items() if name != current and _is_of(plan, audit)]
        own.sort(key=lambda plan: plan["metadata"]["creationTimestamp"], reverse=True)
        for age, plan in enumerate(own):
            address, open_still = (
                path("actionplans", plan["metadata"]["name"]),
                phase_of(plan) in ("", "Recommended"),
            )
            if open_still and plan["spec"]["decision"] == "Pending":
                status = {"phase": "Superseded", "message": "a later run of its Audit replaced it"}
                await write_status(self._client, address, {"metadata": plan["metadata"]}, status)
            elif age >= _KEPT_PLANS and not (
                open_still or phase_of(plan) == "Running" or plan["status"].get("disabled")
            ):
                await self._client.delete(address, plan["metadata"]["uid"])


def _is_of(plan: Json | None, audit: Json) -> bool:
    owners = plan["metadata"].get("ownerReferences", ()) if plan else ()
    return any(owner["uid"] == audit["metadata"]["uid"] for owner in owners)


def _current(audit: Json) -> Json:
    """Its condition, if that is about this version of the spec, and does not say why it could not run."""
    conditions = audit.get("status", {}).get("conditions", ())
    fresh = (one for one in conditions if one["observedGeneration"] == audit["metadata"]["generation"])
    return next((one for one in fresh if one["reason"] not in ("OptimiserOff", INVALID)), {})


def _unchanged(audit: Json) -> Condition:
    if said := _current(audit):
        return Condition("Ready", said["status"] == "True", said["reason"], said["message"])
    return Condition("Ready", True, "Scheduled", "It waits for its time")


def _check(audit: Json) -> None:
    spec = read_spec(AuditSpec, audit["spec"])
    if spec.schedule:
        _following(spec.schedule)
    check_audit(spec)


def _due(audit: Json) -> datetime | None:
    status, said, schedule = audit.get("status", {}), _current(audit), audit["spec"].get("schedule")
    if not schedule:
        if said.get("reason") == "Failed":
            last = read_stamp(status.get("lastRun"))
            return min(last, now()) + _RETRY if last else now()
        return None if said else now()
    promised = read_stamp(status.get("nextRun")) if said else None
    if promised and now() - promised < _LATEST:
        return promised
    return _following(schedule)


def _following(schedule: str) -> datetime:
    """Returns the next time that the schedule names."""
    with reading("spec.schedule", schedule):
        try:
            if not schedule.startswith("@") and len(schedule.split()) != 5:
                raise ValueError("it needs five fields")
            following: datetime = croniter(schedule, now()).get_next(datetime)
        except CroniterBadDateError:
            raise InputError(f"{quote(schedule)} names a day that never comes") from None
        except ValueError as error:
            raise InputError(
                f"{quote(schedule)} is not one of cron's, such as '0 3 * * *': {error}"
            ) from None
    return following
