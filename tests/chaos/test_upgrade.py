"""Each release is upgraded to this checkout under load, and rolled back, and no claim is lost."""

import asyncio
import inspect
import random
import time
from itertools import count

import pytest

from kubeplace.cluster.client import Client, path
from kubeplace.sandbox.chart import RELEASE
from kubeplace.sandbox.control import running
from kubeplace.sandbox.kubelets import Kubelets
from tests.chaos.history import Holdings
from tests.chaos.releases import CHECKOUT, Servers, helm, installed_commands, tree_of
from tests.chaos.run import etcd_of, until
from tests.e2e.cluster import condition
from tests.manifests import GPU, MEMORY, MILLI, NVIDIA, node, pod, resource

# Add each release's commit.
RELEASED = ["adc25e7"]

CHART = "charts/kubeplace"
# No kubelet would run the chart's pods.
VALUES = "--set=extender.replicas=0,operator.replicas=0,agent.enabled=false,operator.requireAgent=false"
SLICE = "nvidia.com/mig-1g.10gb"
# The release fills the first of these namespaces, and this checkout the second. Each has its own nodes.
TENANTS = "old", "new"
SHAPES = [{MILLI: 250}, {MILLI: 500}, {MILLI: 700}, {GPU: 1}, {GPU: 1}, {MEMORY: "6Gi"}]
# Pods come until this many wait, so a claim that a server overlooks has its card given away.
WAITING = 4
TICK_SECONDS = 0.2
BINDS_A_PHASE = 5


def nodes_of(tenant):
    mig = {"nvidia.com/mig.strategy": "mixed", f"{SLICE}.count": "2", f"{SLICE}.memory": "9984"}
    made = [
        node(f"{tenant}-main", 8, memory=16384, model="T4"),
        node(f"{tenant}-spot", 1, memory=16384, model="T4"),
        node(f"{tenant}-vendor", 1, mode=None),
        node(f"{tenant}-mig", 1, mode=None, memory=81559, labels=mig, resources={NVIDIA: "0", SLICE: "2"}),
    ]
    for one in made:
        one["metadata"]["labels"]["name"] = one["metadata"]["name"]
    return made


def residents_of(tenant):
    main, spot, mig = ({"name": f"{tenant}-{part}"} for part in ("main", "spot", "mig"))
    gang = {"labels": {"kubeplace.io/gang": "g"}, "annotations": {"kubeplace.io/gang-size": "2"}}
    return [
        pod(f"{tenant}-whole", {NVIDIA: 2, "cpu": 1}, nodeSelector=main),
        pod(f"{tenant}-share", {MILLI: 300}, nodeSelector=main),
        pod(f"{tenant}-memory", {MEMORY: "4Gi"}, nodeSelector=main),
        *(pod(f"{tenant}-member-{number}", {GPU: 1}, nodeSelector=main, **gang) for number in range(2)),
        pod(f"{tenant}-spot", {GPU: 1}, nodeSelector=spot, annotations={"kubeplace.io/supply": "spot"}),
        pod(f"{tenant}-slice", {SLICE: 1}, nodeSelector=mig),
        pod(f"{tenant}-adopted", {NVIDIA: 1}, schedulerName="another", nodeName=f"{tenant}-vendor"),
    ]


class Upgrade:
    def __init__(self, folder, client, released):
        self._folder, self._client, self._released = folder, client, released
        self._history = Holdings({f"{tenant}-adopted" for tenant in TENANTS})
        self._servers, self._residents, self._rooms = [], set(), set()
        self._loading, self._began = True, time.monotonic()

    async def run(self):
        watching = asyncio.Event()
        try:
            async with asyncio.TaskGroup() as tasks:
                checker = tasks.create_task(self._history.follow(etcd_of(self._folder), watching))
                kubelets = tasks.create_task(Kubelets(self._client).run())
                await watching.wait()
                await self._steps(tasks)
                checker.cancel()
                kubelets.cancel()
        finally:
            for servers in self._servers:
                servers.terminate()
                servers.reap()

    async def _steps(self, tasks):
        folder, released = self._folder, self._released
        await helm(folder, "install", RELEASE, released / CHART, "--create-namespace", VALUES)
        released_commands = await installed_commands(self._client)
        await self._roll_out("released", released, released_commands)
        await self._move_in("old")
        load = tasks.create_task(self._load())
        await self._see_pods_come_and_go("the release")

        await helm(folder, "upgrade", RELEASE, CHECKOUT / CHART, "--reuse-values")
        await self._see_pods_come_and_go("the release, with the new CRDs and roles")
        await self._roll_out("upgraded", CHECKOUT, await installed_commands(self._client))
        await self._move_in("new")
        await self._see_pods_come_and_go("this checkout")

        await self._roll_out("rolled-back", released, released_commands)
        await helm(folder, "rollback", RELEASE, "1")
        await self._see_pods_come_and_go("the release again")

        self._loading = False
        await load
        await self._check_what_was_stored()
        await self._stop(self._servers[-1])
        await self._check_the_checker()

    async def _wait(self, what, holds):
        deadline = time.monotonic() + 60
        while True:
            met = holds()
            met = await met if inspect.isawaitable(met) else met
            assert self._history.violations == []
            if met:
                print(f"{time.monotonic() - self._began:5.1f} s: {what}")
                return
            assert time.monotonic() < deadline, f"never true: {what}; see {self._folder.path}/logs"
            await asyncio.sleep(0.1)

    async def _roll_out(self, name, tree, commands):
        """As a Deployment does it: the former servers go only once the next ones work beside them."""
        servers = Servers(self._folder, name, tree, commands)
        self._servers.append(servers)
        await self._wait(f"{name}: ready", servers.are_ready)
        servers.start_scheduler()
        if len(self._servers) > 1:
            await self._wait(f"{name}: binds beside the former", servers.have_bound)
            await self._see_pods_come_and_go(f"{name} and the former")
            await self._stop(self._servers[-2])
        await self._wait(f"{name}: the operator has swept", servers.have_swept)

    async def _stop(self, servers):
        servers.terminate()
        await self._wait(f"{servers.name}: ended", servers.have_ended)
        await asyncio.to_thread(servers.reap)
        servers.check_logs()

    async def _make_namespace(self, name):
        await self._client.create(path("namespaces"), {"metadata": {"name": name}})
        await self._wait(
            f"{name} takes pods", lambda: self._client.get(path("serviceaccounts", "default", name))
        )

    async def _move_in(self, tenant):
        """Stores a claim of every kind, and then lets the load have what is left of the main node."""
        client, history, residents = self._client, self._history, residents_of(tenant)
        await self._make_namespace(tenant)
        for one in nodes_of(tenant):
            await client.create(path("nodes"), one)
        limits = [
            {"resourceClass": "PGPU", "guarantee": 4, "limit": 9},
            {"resourceClass": "VCPU", "limit": 2},
        ]
        quota = resource("PlacementQuota", tenant, namespaces=[tenant], resources=limits)
        await client.create(path("placementquotas"), quota)
        room = {"resources": {GPU: 1}, "nodeSelector": {"name": f"{tenant}-main"}}
        reservation = resource("Reservation", "kept", selector={"matchLabels": {"takes": "room"}}, **room)
        made = await client.create(path("reservations", namespace=tenant), reservation)
        self._rooms.add(f"reservation-{made['metadata']['uid']}-0")
        for one in residents:
            made = await client.create(path("pods", namespace=tenant), one)
            self._residents.add(made["metadata"]["uid"])
        await self._wait(f"{tenant} has moved in", lambda: self._holders() >= self._residents | self._rooms)
        assert history.rooms == self._rooms
        await client.patch(path("nodes", f"{tenant}-main"), {"metadata": {"labels": {"load": "yes"}}})

    def _holders(self):
        """Returns the names of the Allocations that rooms and bound pods have."""
        history = self._history
        return history.rooms | ({uid for _, uid, _ in history.bound.values()} & history.claims.keys())

    async def _load(self):
        client, history, rng = self._client, self._history, random.Random(0)
        await self._make_namespace("load")
        names, living = (f"load-{number}" for number in count()), []
        while self._loading:
            bound = [name for name in living if name in history.ever_named]
            if len(living) - len(bound) < WAITING:
                living.append(next(names))
                manifest = pod(living[-1], rng.choice(SHAPES), nodeSelector={"load": "yes"})
                await client.create(path("pods", namespace="load"), manifest)
            elif bound:
                living.remove(bound[0])
                await client.call("DELETE", path("pods", bound[0], "load"))
            await asyncio.sleep(TICK_SECONDS)
        await client.call("DELETE", path("pods", namespace="load"))

    async def _see_pods_come_and_go(self, under):
        history = self._history
        bound, released = len(history.ever_named) + BINDS_A_PHASE, history.released + BINDS_A_PHASE
        await self._wait(
            f"pods are bound and released under {under}",
            lambda: len(history.ever_named) >= bound and history.released >= released,
        )

    async def _check_what_was_stored(self):
        client, history, kept = self._client, self._history, self._residents | self._rooms
        await self._wait("just the first claims are left", lambda: set(history.claims) == kept)
        assert self._holders() == kept
        for tenant in TENANTS:
            main = {"name": f"{tenant}-main"}
            for one in (
                pod(f"{tenant}-taker", {GPU: 1}, labels={"takes": "room"}, nodeSelector=main),
                # It would be within the quota if the CPU of the first resident were forgotten.
                pod(f"{tenant}-greedy", {"cpu": 2}, nodeSelector=main),
            ):
                await client.create(path("pods", namespace=tenant), one)

            async def served(tenant=tenant):
                status = (await client.get(path("reservations", "kept", tenant)))["status"]
                greedy = await client.get(path("pods", f"{tenant}-greedy", tenant))
                refusal = condition(greedy, "PodScheduled").get("message", "")
                return status["phase"] == "Taken" and "quota" in refusal.lower()

            await self._wait(f"{tenant}'s Reservation serves its pod, and its quota refuses another", served)

    async def _check_the_checker(self):
        """With no server left, we do each kind of harm ourselves, and it must be reported."""
        client, history = self._client, self._history
        uids = {name: uid for name, uid, _ in history.bound.values()}
        share, whole = (path("allocations", uids[name], "old") for name in ("old-share", "old-whole"))
        uses = [use | {"amount": 2} for use in (await client.get(share))["spec"]["resources"]]
        await client.patch(share, {"spec": {"resources": uses}})
        await client.patch(whole, {"metadata": {"finalizers": None}})
        await client.call("DELETE", whole)
        other_cards = {"metadata": {"annotations": {"kubeplace.io/cards": "other"}}}
        await client.patch(path("pods", "old-memory", "old"), other_cards)
        await client.create(path("pods", namespace="old"), pod("unasked", {GPU: 1}, nodeName="old-main"))
        await until(lambda: "unasked" in history.ever_named, 30)
        for words in (
            "old-share has another claim",
            "over capacity",
            "old-whole lost its claim",
            "the cards of old-memory changed",
            "unasked is bound to old-main, and has a claim on []",
        ):
            assert any(words in violation for violation in history.violations), words


@pytest.mark.parametrize("commit", RELEASED)
def test_a_release_is_upgraded_under_load_and_rolled_back(tmp_path, commit):
    released = tree_of(commit, tmp_path / "released")
    if released is None:
        pytest.skip(f"the history lacks the released commit {commit}: run `git fetch --unshallow`")

    async def run(folder):
        async with Client(folder.kubeconfig) as client:
            await Upgrade(folder, client, released).run()

    with running(tmp_path / "sandbox", bare=True) as folder:
        asyncio.run(run(folder))
