"""The fault run with tenants, and with the gangs of other controllers: python -m tests.chaos.workloads

Half of the jobs are JobSets, LeaderWorkerSets, Kubeflow's jobs, RayClusters and PodGroups. Their pods come in
their controllers' order, so many exist only once another is bound or ready. None may run in part at rest.
"""

import asyncio
import time
from contextlib import ExitStack, suppress

import requests

from kubeplace.cluster.client import path
from tests.chaos.run import NODES, RIVALS, main, until
from tests.chaos.sharing import PRIORITIES, TENANTS, SharingRun
from tests.controllers import jobset, kai, leaderworkerset, mpijob, pytorchjob, raycluster, volcano
from tests.controllers.controller import Controller, served
from tests.controllers.stores import SandboxStore
from tests.controllers.waves import READY, template
from tests.e2e.cluster import Cluster
from tests.manifests import GPU, MILLI

_SYNC_SECONDS = 0.5


def owners(name, worker, small):
    """Return each kind of job, with the number of pods that it cannot run without."""
    driver, workers = jobset.replicated("driver", small), jobset.replicated("workers", worker, 2)
    after_driver = jobset.replicated("workers", worker, 2, after={"driver": READY})
    in_a_rack = {"kubeplace.io/gang-topology": "rack"}
    return [
        (jobset.owner(name, driver, workers, annotations=in_a_rack), 3),
        (jobset.owner(name, driver, workers, in_order=True), 3),
        (jobset.owner(name, driver, after_driver), 3),
        (leaderworkerset.owner(name, worker, 2), 2),
        (leaderworkerset.owner(name, worker, 3, leader_ready=True), 3),
        (leaderworkerset.owner(name, worker, 2, exclusive="rack"), 2),
        (pytorchjob.owner(name, worker, 1, master=worker), 2),
        (pytorchjob.owner(name, worker, 3, elastic=(2, 3)), 2),
        (mpijob.owner(name, worker, 2, launcher=small, wait_for_workers=True), 3),
        (raycluster.owner(name, raycluster.group("gpu", worker, 2), head=small), 3),
        (volcano.owner(name, 2), 2),
        (kai.owner(name, 2), 2),
    ]


class _InsistentStore(SandboxStore):
    """Outlasts a restart of the API server. A write that got no answer may have happened."""

    def _call(self, method, manifest, body=None, subresource=""):
        for _ in range(1200):
            with suppress(requests.RequestException, AssertionError):
                there = method == "POST" and super()._call("GET", manifest)
                return there or super()._call(method, manifest, body, subresource)
            time.sleep(0.1)
        return super()._call(method, manifest, body, subresource)


class _Restarting(Controller):
    """Creates a pod again when it has gone, once the pods that it waits for are there."""

    def _store_for(self, cluster, owner):
        return _InsistentStore(cluster)

    def _refresh(self):
        super()._refresh()
        gone = [key for key, one in self._seen.items() if one.get("status", {}).get("phase") == "Gone"]
        for key in gone:
            del self._seen[key]

    def _write_statuses(self, waves):
        """No pod of this run succeeds, so the statuses would tell nothing."""

    def end(self):
        for manifest in (*reversed(self._seen.values()), self.owner):
            self._store.delete(manifest)


class WorkloadRun(SharingRun):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._controllers, self._synced = {}, 0.0
        self._clusters = {name: Cluster(self._folder, name) for name in TENANTS}

    async def run(self, pods, kills):
        kinds = {(one["apiVersion"], one["kind"]): one for one, _ in owners("x", template(), template())}
        with ExitStack() as stack:
            for owner in kinds.values():
                stack.enter_context(served(self._clusters[TENANTS[0]], owner))
            await super().run(pods, kills)
            # The definitions go with the sandbox.
            stack.pop_all()

    async def _build(self):
        await super()._build()
        for number in range(NODES):
            labels = {"rack": f"r{number // 2}"}
            await self._client.patch(path("nodes", f"n{number}"), {"metadata": {"labels": labels}})

    async def _create(self, job):
        rng, history = self._rng, self.result.history
        if rng.random() < 0.5:
            return await super()._create(job)
        cards, share = rng.choice([(1, 250), (1, 500), (1, 1000), (1, 1000), (2, 1000)])
        spec = {"schedulerName": rng.choice(RIVALS), "priorityClassName": rng.choice(list(PRIORITIES))}
        worker, small = template({GPU: cards, MILLI: share}, **spec), template({"cpu": "1"}, **spec)
        owner, history.sizes[job] = rng.choice(owners(job, worker, small))
        options = {"members": [worker] * 2} if owner["kind"] == "PodGroup" else {}
        cluster = self._clusters[rng.choice(TENANTS)]
        controller = await asyncio.to_thread(_Restarting, cluster, owner, **options)
        for pod in (pod for wave in controller.waves for pod in wave.pods):
            has_cards = GPU in pod["spec"]["containers"][0]["resources"]["limits"]
            self._wants[pod["metadata"]["name"]] = cards * has_cards, share, 0
        self._controllers[job] = controller
        await asyncio.to_thread(controller.sync)
        await self._replace_evicted()
        await until(lambda: history.running()[job], 0.15)
        return job

    async def _replace_evicted(self):
        await super()._replace_evicted()
        if time.monotonic() - self._synced < _SYNC_SECONDS:
            return
        existing = self.result.history.existing
        for controller in self._controllers.values():
            if any(name not in existing for wave in controller.waves for name in wave.names):
                await asyncio.to_thread(controller.sync)
        self._synced = time.monotonic()

    async def _end(self, job):
        if job in self._controllers:
            controller = self._controllers.pop(job)
            self.result.gangs[controller.owner["kind"]] += job in self.result.history.ever_whole
            await asyncio.to_thread(controller.end)
        else:
            await super()._end(job)


if __name__ == "__main__":
    main(WorkloadRun, __doc__)
