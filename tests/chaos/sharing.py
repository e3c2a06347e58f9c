"""The fault run with tenants, priorities, spot pods and gangs: python -m tests.chaos.sharing

Each job's evicted pods are made again, as a controller would. At the end the churn stops, and the cluster
must come to rest with every gang whole or without room.

The last tenant is hostile. It lies in its pods, edits them once they are bound, sends pods that are costly
to read, and goes round the schedulers with nodeName.
"""

import asyncio
import json
import re
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import count

from kubeplace.cluster.client import ClusterError, path
from tests.chaos.history import History
from tests.chaos.run import CONTESTED, NODES, RIVALS, SEATS, SHAPES, Result, Run, main, until
from tests.manifests import GPU, MILLI, SPECS, container, pod, resource

TENANTS, GUARANTEE, LIMIT = ("t0", "t1", "t2"), 4, 7
PRIORITIES = {"low": 0, "middle": 10, "high": 100}
# Longer than the sandbox lets a gang be short of members.
REST_SECONDS = 13
HOSTILE = TENANTS[-1]
UNREADABLE = {"kubeplace.io/workload-character": 'properties: {a: "\\UFFFFFFFF"}'}
# The garbage collector leaves a pod alone whose owner is of a kind that it does not know.
MADE_UP = {"apiVersion": "made.up/v1", "kind": "DaemonSet", "name": "x", "uid": "x", "controller": True}
EDITS = [
    {"annotations": UNREADABLE},
    {"annotations": {SPECS: "resources:PGPU: 0\nresources:VCPU: 0"}},
    {"annotations": {"kubeplace.io/supply": None, "kubeplace.io/allocation": None}},
    {"annotations": {"kubeplace.io/supply": "spot", "gpu-fraction": "0.01"}},
    {"annotations": {"kubeplace.io/run-time": "\x1c"}, "labels": {"kueue.x-k8s.io/managed": "true"}},
    {"ownerReferences": [MADE_UP]},
]
COSTLY = [
    {"initContainers": [container({GPU: 128}, f"c{number}") for number in range(1000)]},
    {"annotations": {SPECS: "\n".join(f"resources_{n % 100}:CUSTOM_{n // 100}: 1" for n in range(600))}},
    {"annotations": UNREADABLE},
]


def job_of(name):
    """Takes the name of a pod or of a gang, such as `p7-0` or `jobset/p7 (attempt 1)`."""
    return re.split("[- ]", name.rpartition("/")[2])[0]


class Sharing(History):
    def __init__(self, wants):
        super().__init__(wants, SEATS)
        self.sizes, self.existing, self.changed = {}, set(), time.monotonic()
        self.ever_whole = set()
        # By gang and room: how many it was ever held for.
        self._nominees = defaultdict(dict)
        # By the name of each room that the queue holds: its job, and the claims whose ends it waits for.
        self._held = {}
        # The names of the rooms by their UIDs, and those UIDs by the name of each claim that lodges.
        self._room_named, self._lodging = {}, {}
        # By UID: the cards that are confirmed for each pod with nodeName, which the agent would hand over.
        self.trespassers, self.ever_confirmed = {}, 0

    def _pod(self, key, stored, revision):
        namespace, name = key.decode().split("/")[-2:]
        (self.existing.add if stored else self.existing.discard)(name)
        if name.startswith("trespasser"):
            return
        was_bound = key in self.bound
        super()._pod(key, stored, revision)
        if was_bound != (key in self.bound):
            self.changed = time.monotonic()
        if was_bound or key not in self.bound:
            return
        self._check_quota(namespace, revision)
        job = job_of(name)
        if self.running()[job] == self.sizes.get(job):
            self.ever_whole.add(job)
        if self.running()[job] == 1 and sum(self._nominees[job].values()) < self.sizes.get(job, 0):
            self.violations.append(f"revision {revision}: {name} is bound without room for its gang")

    def _check_quota(self, namespace, revision):
        own = [holdings for key, (_, _, holdings) in self.bound.items() if f"/{namespace}/" in key.decode()]
        own += self.trespassers.values() if namespace == HOSTILE else ()
        if (held := sum(sum(holdings.values()) for holdings in own)) > LIMIT * 1000:
            self.violations.append(f"revision {revision}: over quota: {namespace} holds {held}m")

    def _trespasser(self, uid, manifest, revision):
        former = self.trespassers.pop(uid, {})
        self._used.subtract(former)
        if not manifest or "kubeplace.io/unconfirmed" in manifest["metadata"]["labels"]:
            return
        holdings = self.trespassers[uid] = self.claims[uid]
        self._used.update(holdings)
        self.ever_confirmed += not former
        self._check_quota(HOSTILE, revision)
        self.violations += [
            f"revision {revision}: over capacity: {card} is confirmed for a pod with nodeName"
            for card in holdings
            if self._used[card] > 1000
        ]

    def _allocation(self, uid, stored, revision):
        super()._allocation(uid, stored, revision)
        spec = json.loads(stored)["spec"] if stored else {}
        if uid in self.trespassers or spec.get("consumer", {}).get("name", "").startswith("trespasser"):
            self._trespasser(uid, stored and json.loads(stored), revision)
        if "heldFor" in spec:
            self._nominees[job_of(spec["consumer"]["name"])][uid] = len(spec["heldFor"]["nominees"])
            self._room_named[json.loads(stored)["metadata"]["uid"]] = uid
        self._held.pop(uid, None)
        self._lodging.pop(uid, None)
        if spec.get("lodges"):
            self._lodging[uid] = spec["takesOver"]
        if spec.get("heldFor", {}).get("patient"):
            after = [key.partition("/")[2] for key in spec["heldFor"].get("after", ())]
            self._held[uid] = job_of(spec["consumer"]["name"]), after

    def draining_rooms(self):
        """Room may stay held at rest, but only while a pod that it waits for, or that borrows it, runs."""
        jobs = {job for job, after in self._held.values() if not self.claims.keys().isdisjoint(after)}
        jobs |= {
            self._held[name][0]
            for name in map(self._room_named.get, self._lodging.values())
            if name in self._held
        }
        return sum(job in jobs for job, _ in self._held.values())

    def running(self):
        return Counter(job_of(name) for name, _, _ in self.bound.values())


class SharingRun(Run):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.result = Result(Sharing(self._wants))
        # By job: its namespace, its manifest, and its pods' present names.
        self._jobs, self._serials = {}, count()
        # The hostile tenant's pods that belong to no job, oldest first.
        self._strays = deque()

    async def _build(self):
        await super()._build()
        for name, value in PRIORITIES.items():
            manifest = {"kind": "PriorityClass", "metadata": {"name": name}, "value": value}
            await self._client.create("/apis/scheduling.k8s.io/v1/priorityclasses", manifest)
        for name in TENANTS:
            await self._client.create(path("namespaces"), {"metadata": {"name": name}})
            entry = {"resourceClass": "PGPU", "guarantee": GUARANTEE, "limit": LIMIT}
            await self._client.create(
                path("placementquotas"),
                resource("PlacementQuota", name, namespaces=[name], resources=[entry]),
            )

    async def _create(self, job):
        rng, history = self._rng, self.result.history
        (cards, share), size = rng.choice(SHAPES), rng.choice([1] * 5 + [2, 3])
        annotations = {"kubeplace.io/supply": "spot"} if rng.random() < 0.15 else {}
        manifest = pod(
            "",
            {GPU: cards, MILLI: share},
            labels={"kubeplace.io/gang": job} if size > 1 else {},
            annotations=annotations | ({"kubeplace.io/gang-size": str(size)} if size > 1 else {}),
            schedulerName=rng.choice([*RIVALS * 3, CONTESTED]),
            priorityClassName=rng.choice(list(PRIORITIES)),
        )
        history.sizes.update({job: size} if size > 1 else {})
        self._jobs[job] = rng.choice(TENANTS), manifest, [None] * size, (cards, share, 0)
        await self._replace_evicted()
        # The operator is one of those under test, and needs a moment for each.
        await until(lambda: history.running()[job], 0.15)
        if self._jobs[job][0] == HOSTILE:
            await self._misbehave(job)
        return job

    async def _misbehave(self, job):
        rng = self._rng
        edit, costly, node = rng.choice(EDITS), rng.choice(COSTLY), f"n{rng.randrange(NODES)}"
        for name, _, _ in list(self.result.history.bound.values()):
            if job_of(name) == job:
                with suppress(ClusterError):
                    await self._client.patch(path("pods", name, HOSTILE), {"metadata": edit})
        if rng.random() < 0.7:
            stray = pod(f"trespasser{job}", {GPU: 1}, nodeName=node, annotations=UNREADABLE)
        else:
            stray = pod(f"costly{job}", {GPU: 1}, **costly | {"schedulerName": rng.choice(RIVALS)})
        await self._insist("POST", path("pods", namespace=HOSTILE), stray)
        self._strays.append(stray["metadata"]["name"])
        await self._end_strays(keep=6)

    async def _end_strays(self, keep):
        while len(self._strays) > keep:
            await self._insist(
                "DELETE", path("pods", self._strays.popleft(), HOSTILE), {"gracePeriodSeconds": 0}
            )

    async def _replace_evicted(self):
        existing = self.result.history.existing
        for job, (namespace, manifest, members, wants) in list(self._jobs.items()):
            for slot, member in enumerate(members):
                if member not in existing:
                    name = members[slot] = manifest["metadata"]["name"] = f"{job}-{next(self._serials)}"
                    self._wants[name] = wants
                    await self._insist("POST", path("pods", namespace=namespace), manifest)
                    await until(lambda name=name: name in existing, 5)

    async def _end(self, job):
        namespace, _, members, _ = self._jobs.pop(job)
        for name in members:
            await self._insist("DELETE", path("pods", name, namespace), {"gracePeriodSeconds": 0})

    async def _settle(self):
        await self._end_strays(keep=0)
        history, deadline = self.result.history, time.monotonic() + 180

        def at_rest():
            is_quiet = time.monotonic() - history.changed > REST_SECONDS
            return is_quiet and len(history.claims) == len(history.bound) + history.draining_rooms()

        while not at_rest() and time.monotonic() < deadline:
            await self._replace_evicted()
            await asyncio.sleep(0.1)
        if not at_rest():
            history.violations.append("the cluster does not come to rest")
        running = history.running()
        history.violations += [
            f"{job} has {running[job]} of {size}"
            for job, size in history.sizes.items()
            if 0 < running[job] < size
        ]
        evictions = set()
        # An Event does not name a preemptor of another namespace.
        for log in self._folder.log("any").parent.glob("operator*"):
            for victim, whom in re.findall(r"preempted (\S+) for (?:the gang )?(\S+?)[: ]", log.read_text()):
                evictions.add((job_of(whom), job_of(victim)))
        history.violations += [
            f"{a} and {b} evicted each other" for a, b in evictions if a < b and (b, a) in evictions
        ]
        self.result.evictions = len(evictions)


if __name__ == "__main__":
    main(SharingRun, __doc__)
