"""The fault run with a rival allocator: python -m tests.chaos.collisions [--pods N] [--kills N] [--seed N]

The default scheduler allocates from the same pools, and is often asked for the same thing at the same moment.
Pods whose claims collide are kept until each claim has its Event, and `kubeplace doctor` has named it.
No other claim may get that Event, unless it collided while one of the pods was not bound.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from kubeplace.cluster.client import ClusterError, path
from tests.chaos.claim_history import STOCK
from tests.chaos.claims import SHAPES, ClaimResult, ClaimRun
from tests.chaos.run import main
from tests.manifests import command

PATIENCE = 60


@dataclass
class CollisionResult(ClaimResult):
    # The UIDs of claims.
    with_event: set = field(default_factory=set)
    in_doctor: set = field(default_factory=set)

    def summary(self):
        collided = self.history.ever_colliding.keys()
        return [
            *super().summary(),
            f"{len(collided)} claims collided: {len(collided & self.with_event)} got an Event, "
            f"doctor named {len(self.in_doctor)}; {len(self.with_event - collided)} others got an Event",
        ]


class CollisionRun(ClaimRun):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.result = CollisionResult(self.result.history)
        self._twins, self._judged = set(), set()

    async def _create(self, name):
        if self._rng.random() < 0.5:
            return await super()._create(name)
        shape, (_, scheduler) = self._rng.choice(list(SHAPES)), self._choose()
        self._twins.add(name)
        await self._submit(name, "template", scheduler, shape)
        await self._submit(f"{name}-twin", "template", STOCK, shape)
        return name

    async def _end(self, name):
        for one in (name, f"{name}-twin") if name in self._twins else (name,):
            await self._await_reports(one)
            await super()._end(one)

    async def _await_reports(self, name):
        """Return once this pod's collision has been reported, or the silence about it is a violation."""
        history, result, deadline = self.result.history, self.result, time.monotonic() + PATIENCE

        def unreported():
            due = history.colliding.keys() - self._judged - (result.with_event & result.in_doctor)
            return due if any(name in pods for pods in history.colliding.values()) else set()

        while unreported() and time.monotonic() < deadline:
            await self._read_events()
            if unreported() <= result.with_event:
                await self._ask_doctor()
            await asyncio.sleep(0.2)
        for uid in unreported():
            self._judged.add(uid)
            lacking = "doctor does not name it" if uid in result.with_event else "it has no Event"
            history.violations.append(f"{history.ever_colliding[uid]} collides, and {lacking}")

    async def _read_events(self):
        with suppress(ClusterError):
            wanted = {"fieldSelector": "reason=DeviceCollision,type=Warning"}
            events = await self._client.call("GET", path("events", namespace="default"), params=wanted)
            self.result.with_event |= {event["involvedObject"].get("uid") for event in events["items"]}

    async def _ask_doctor(self):
        arguments = command("doctor", f"--kubeconfig={self._folder.kubeconfig}", "-o", "json")
        doctor = await asyncio.create_subprocess_exec(*arguments, stdout=asyncio.subprocess.PIPE)
        said, names = (await doctor.communicate())[0].decode(), self.result.history.ever_colliding
        self.result.in_doctor |= {uid for uid in self.result.history.colliding if names[uid] in said}

    async def _faults_at_rest(self):
        """What is wrong between claims is a collision here. The history has checked kubeplace's own."""
        between = ("device ", "capacity ", "counter ")
        return [fault for fault in await super()._faults_at_rest() if not fault.startswith(between)]

    async def _churn(self, pods, kills):
        await super()._churn(pods, kills)
        await self._read_events()
        history = self.result.history
        false_alarms = self.result.with_event - history.ever_overdrawing
        history.violations += [f"the claim {uid} has an Event, and never collided" for uid in false_alarms]


if __name__ == "__main__":
    main(CollisionRun, __doc__)
