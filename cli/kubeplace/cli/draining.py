"""What a drain does to the cluster: it cordons, asks the operator for a plan, approves it and follows it.

The operator plans and evicts, by an Audit with the goal `drain`. Each step takes a client of its own, so the
command can ask its question, and clear up after Ctrl-C, between two connections.
"""

import asyncio
import hashlib
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import redirect_stdout
from difflib import get_close_matches

from kubeplace.advisor import rights
from kubeplace.api import names
from kubeplace.api.audits import MAX_MOVES, AuditSpec
from kubeplace.api.names import PHASES_OVER, Json, derived
from kubeplace.api.schema import read_spec
from kubeplace.cluster.auditing import run_audit
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.plans import decide
from kubeplace.cluster.reviews import permits_me
from kubeplace.cluster.snapshot import list_all
from kubeplace.placement.errors import InputError, quote

_MANAGER = "kubeplace-drain"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
# How long the operator gets to take held rooms off a cordoned node, and to notice a cancelled plan.
_REACTION_SECONDS = 5.0
_QUIET_SECONDS = 15.0
# A move has this many waits: for its room, the eviction, the replacement's binding and its readiness.
_WAITS_OF_A_MOVE = 4


class GaveUpError(Exception):
    """The operator did not answer in time, or the plan was taken away."""


async def _polling(seconds: float) -> AsyncIterator[float]:
    """Yield the seconds that have passed, at once and then after each pause, until the time is up."""
    clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE
    began = clock()
    yield 0
    while clock() - began < seconds:
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, _LONGEST_PAUSE)
        yield clock() - began


def _audit_name(nodes: Sequence[str]) -> str:
    """Return the same name for the same nodes, so that a second run finds the plan of the first."""
    if len(nodes) == 1:
        return derived(f"drain-{nodes[0]}")
    digest = hashlib.sha256(" ".join(nodes).encode()).hexdigest()[:8]
    return derived(f"drain-{nodes[0]}-and-{len(nodes) - 1}-more-{digest}")


class Drain:
    """One run of the command. `tell` is given a line for each thing that happens."""

    def __init__(
        self, nodes: Sequence[str], scheduler: str, timeout: int, tell: Callable[[str], None]
    ) -> None:
        self.nodes = sorted({name.removeprefix("node/").removeprefix("nodes/") for name in nodes})
        self._scheduler, self._timeout, self._tell = scheduler, timeout, tell
        self._name = _audit_name(self.nodes)
        self._uids: dict[str, str] = {}
        # The nodes that are cordoned now, and those of them that this run has cordoned.
        self.cordoned: set[str] = set()
        self._ours: set[str] = set()
        self.put_back: list[str] = []
        # The UID of the Audit, from when this run has asked for a plan until it has the answer.
        self._unanswered = ""
        # The ActionPlan as it was last read, if there is anything to move.
        self.plan: Json | None = None
        self.findings: list[Json] = []

    @property
    def is_approved(self) -> bool:
        return self.plan is not None and self.plan["spec"]["decision"] == "Approved"

    @property
    def _spec(self) -> Json:
        limits = {"maxMoves": MAX_MOVES, "moveTimeoutSeconds": self._timeout}
        return {"goal": "drain", "providers": self.nodes, **limits}

    async def find_nodes(self, client: Client) -> None:
        """Note which of the nodes are cordoned. Raise InputError for one that does not exist."""
        known = {node["metadata"]["name"]: node for node in await list_all(client, "Node", "nodes")}
        for name in self.nodes:
            if name not in known:
                near = get_close_matches(name.lower(), known, 1)
                hint = f"did you mean {near[0]}?" if near else "`kubectl get nodes` lists them"
                raise InputError(f"no node is named {quote(name)}; {hint}")
            self._uids[name] = known[name]["metadata"]["uid"]
        self.cordoned = {name for name in self.nodes if known[name].get("spec", {}).get("unschedulable")}

    async def check_rights(self, client: Client) -> None:
        """Raise InputError if the caller could not finish a drain, before anything is changed."""
        lacking = [one for one in rights.TO_DRAIN if not await permits_me(client, rights.attributes(one))]
        if lacking:
            raise InputError(f"you may not {rights.named(lacking)}, which a drain needs; nothing was changed")

    async def preview(self, client: Client) -> Json:
        """Return what an Audit would propose and find now. It changes nothing."""
        # A plugin may print.
        with redirect_stdout(sys.stderr):
            return await run_audit(client, self._name, read_spec(AuditSpec, self._spec), self._scheduler)

    async def cordon(self, client: Client) -> None:
        for name in self.nodes:
            if name in self.cordoned:
                self._tell(f"node/{name} already cordoned")
                continue
            # It is noted first, since a write that is interrupted may still arrive.
            self.cordoned.add(name)
            self._ours.add(name)
            await self._set_cordon(client, name, cordoned=True)
            self._tell(f"node/{name} cordoned")

    async def _set_cordon(self, client: Client, name: str, *, cordoned: bool) -> None:
        patch = {"metadata": {"uid": self._uids[name]}, "spec": {"unschedulable": cordoned or None}}
        await client.patch(path("nodes", name), patch)

    async def make_plan(self, client: Client) -> None:
        """Have the operator plan, unless it is still carrying out the plan of an earlier run."""
        address = path("audits", self._name)
        audit = await client.get(address)
        if audit and audit["spec"]["goal"] != "drain":
            raise InputError(f"the Audit {self._name} has another goal; delete it, or give it another name")
        earlier = await self._plan_of(client, audit) if audit else None
        if audit and earlier and earlier["spec"]["decision"] == "Approved" and not _is_over(earlier):
            self.plan, self.findings = earlier, audit["status"].get("findings", [])
            self._tell(f"actionplan/{earlier['metadata']['name']} of an earlier run is under way")
            return
        await self._let_rooms_leave(client)
        audit = await client.apply(address, self._manifest(), _MANAGER)
        self._unanswered = audit["metadata"]["uid"]
        audit = await self._answered(client, audit["metadata"]["generation"])
        self.plan, self.findings = await self._plan_of(client, audit), audit["status"].get("findings", [])
        self._unanswered = ""

    def _manifest(self) -> Json:
        """Return the Audit, which goes with its nodes. Each run edits it, which runs it again."""
        owners = [
            {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid} for name, uid in self._uids.items()
        ]
        return {
            "apiVersion": names.API_VERSION,
            "kind": "Audit",
            "metadata": {"name": self._name, "ownerReferences": owners},
            "spec": self._spec | {"automatic": False, "args": {"run": uuid.uuid4().hex}},
        }

    async def _let_rooms_leave(self, client: Client) -> None:
        """Wait briefly for held rooms to move. They would take the room that a plan had counted on."""
        for claim in await list_all(client, "Allocation", "allocations"):
            metadata, spec = claim["metadata"], claim["spec"]
            if spec.get("nodeName") in self._ours and spec["consumer"]["kind"] in (
                "Reservation",
                "Nomination",
            ):
                address = path("allocations", metadata["name"], metadata["namespace"])
                holder = (
                    f"{spec['consumer']['kind'].lower()}/{metadata['namespace']}/{spec['consumer']['name']}"
                )
                if not await _has_gone(client, address, metadata["uid"]):
                    return
                self._tell(f"{holder} gave up its room on {spec['nodeName']}, and seeks another")

    async def _answered(self, client: Client, generation: int) -> Json:
        """Return the Audit once it has run. Raise InputError if it could not."""
        is_quiet = True
        async for waited in _polling(self._timeout):
            audit = await client.get(path("audits", self._name))
            if audit is None:
                raise GaveUpError(f"The Audit {self._name} was deleted.")
            for condition in audit.get("status", {}).get("conditions", ()):
                if condition["observedGeneration"] >= generation:
                    if condition["status"] != "True":
                        raise InputError(condition["message"])
                    return audit
            if is_quiet and waited > _QUIET_SECONDS:
                is_quiet = False
                self._tell("Waiting for the operator, which plans only while no other plan runs.")
        raise GaveUpError(
            f"The operator made no plan in {self._timeout} seconds. `kubectl place plan show` lists the "
            "plans that run, and `kubectl place doctor` checks the operator."
        )

    async def _plan_of(self, client: Client, audit: Json) -> Json | None:
        name = audit.get("status", {}).get("plan")
        return await client.get(path("actionplans", name)) if name else None

    async def carry_out(self, client: Client) -> None:
        """Approve the plan, and follow it to its end."""
        await self._decide(client, "Approved")
        done = 0
        while self.plan and not _is_over(self.plan):
            await self._await_progress(client, done)
            for move, state in moves_of(self.plan)[done:]:
                if state["state"] == "Done":
                    done += 1
                    self._tell(
                        f"pod/{move['namespace']}/{move['pod']['name']} moved to {move['to']['nodeName']}"
                    )

    async def _await_progress(self, client: Client, done: int) -> None:
        seconds = _WAITS_OF_A_MOVE * self._timeout + _REACTION_SECONDS
        async for _ in _polling(seconds):
            plan = await self._read_plan(client)
            if plan is None:
                raise GaveUpError("The plan was deleted.")
            if _is_over(plan) or sum(state["state"] == "Done" for _, state in moves_of(plan)) > done:
                return
        raise GaveUpError(f"No pod moved in {seconds:g} seconds; `kubectl place doctor` checks the operator.")

    async def _read_plan(self, client: Client) -> Json | None:
        """Return the plan as it is now. If it is gone, `plan` stays as it was last seen."""
        stored = await client.get(path("actionplans", self.plan["metadata"]["name"])) if self.plan else None
        self.plan = stored or self.plan
        return stored

    async def _decide(self, client: Client, decision: str) -> None:
        if self.plan:
            metadata = self.plan["metadata"]
            self.plan = await decide(client, metadata["name"], metadata["uid"], decision) or self.plan

    async def give_up(self, client: Client) -> None:
        """Cancel the plan, and uncordon each node that this run has cordoned and no pod has left."""
        if self._unanswered:
            await client.delete(path("audits", self._name), self._unanswered)
        if self.plan and not _is_over(self.plan):
            await self._decide(client, "Cancelled")
            # The operator may be about to evict a pod, and records that first.
            async for _ in _polling(_REACTION_SECONDS):
                plan = await self._read_plan(client)
                if plan is None or plan.get("status", {}).get("phase") != "Running":
                    break
        begun = {move.get("fromNode") for move, state in moves_of(self.plan) if state["state"] != "Planned"}
        for name in sorted(self._ours - begun):
            await self._set_cordon(client, name, cordoned=False)
            self.cordoned.discard(name)
            self.put_back.append(name)
            self._tell(f"node/{name} uncordoned, since no pod has left it")


def moves_of(plan: Json | None) -> list[tuple[Json, Json]]:
    """Return each of the plan's moves with its state."""
    moves = plan["spec"].get("moves", []) if plan else []
    states = plan.get("status", {}).get("moves") if plan else None
    return list(zip(moves, states or [{"state": "Planned"}] * len(moves), strict=False))


def _is_over(plan: Json) -> bool:
    return plan.get("status", {}).get("phase") in PHASES_OVER


async def _has_gone(client: Client, address: str, uid: str) -> bool:
    async for _ in _polling(_REACTION_SECONDS):
        stored = await client.get(address)
        if stored is None or stored["metadata"]["uid"] != uid:
            return True
    return False
