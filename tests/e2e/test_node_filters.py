"""The nodes that the real kube-scheduler offers an extender are those that our filters allow.

The extender here only records, and refuses every node, so the cluster stays as it is. `make differential`
asks about 2,000 pods.
"""

import asyncio
import json
import os
import secrets
import threading
from collections import Counter
from contextlib import contextmanager
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.filter_inputs import FilterInputs
from kubeplace.cluster.snapshot import list_all, snapshot
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.manifests import STORAGE
from tests.e2e.cluster import Cluster, condition, scheduler_config
from tests.e2e.random_clusters import CELL, FINALIZER, REQUIRED, SCHEDULER, RandomCluster, one_of

PODS = int(os.environ.get("KUBEPLACE_DIFFERENTIAL_PODS", "200"))
SEED = int(os.environ.get("KUBEPLACE_DIFFERENTIAL_SEED", "1"))
PODS_PER_CLUSTER = 200
PLURALS = {"Pod": "pods", **STORAGE, "Node": "nodes"}
RULES = {
    *("Unschedulable", "Taint", "NodeSelector", "NodeAffinity", "Cell"),
    *("NodePorts", "TooManyPods", "ResourceLacking", "ResourceInUse"),
    *("VolumeNodeAffinity", "VolumeZone", "VolumeBinding", "VolumeCapacity", "VolumeInUse", "VolumeLimit"),
    *("TopologyLabel", "TopologySpread", "PodAffinity", "PodAntiAffinity"),
}


@contextmanager
def recording_extender():
    """Yields its address, and the nodes that it was offered for each pod's UID."""
    offered = {}

    class Filter(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered[request["Pod"]["metadata"]["uid"]] = set(request["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Filter) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", offered
        finally:
            server.shutdown()


def write_config(folder, url, file):
    config = scheduler_config(folder, url, SCHEDULER, f"{SCHEDULER}-{CELL}")
    assert config["percentageOfNodesToScore"] == 100
    of_cell = config["profiles"][1] = deepcopy(config["profiles"][1])
    terms = {"nodeSelectorTerms": [{"matchExpressions": [one_of("kubeplace.io/cell", CELL)]}]}
    of_cell["pluginConfig"].append({"name": "NodeAffinity", "args": {"addedAffinity": {REQUIRED: terms}}})
    file.write_text(json.dumps(config))
    return file


def address(item, *, named=True):
    metadata = item["metadata"]
    return path(PLURALS[item["kind"]], metadata["name"] if named else "", metadata.get("namespace", ""))


async def eventually(test):
    async with asyncio.timeout(120):
        while not await test():  # noqa: ASYNC110
            await asyncio.sleep(1)


async def in_batches(calls):
    for start in range(0, len(calls), 16):
        await asyncio.gather(*calls[start : start + 16])


async def listed(client, kind):
    return await list_all(client, kind, PLURALS[kind])


async def create(client, world):
    """Returns once the controllers have bound the claims, and made those of ephemeral volumes."""
    claims = [item for item in world.objects if item["kind"] == "PersistentVolumeClaim"]
    scratch = [one for one in world.pods if any("ephemeral" in volume for volume in one["spec"]["volumes"])]

    async def volumes_are_seen():
        return all(one["status"]["phase"] != "Pending" for one in await listed(client, "PersistentVolume"))

    async def claims_are_done():
        made = {address(one): one["status"]["phase"] for one in await listed(client, "PersistentVolumeClaim")}
        names = {one.rpartition("/")[2] for one in made}
        bound = all(made[address(one)] == "Bound" for one in claims if "volumeName" in one["spec"])
        return bound and all(f"{one['metadata']['name']}-scratch" in names for one in scratch)

    async def post(items):
        await in_batches([client.create(address(item, named=False), item) for item in items])

    await post(item for item in world.objects if item not in claims)
    # A claim whose volume the controller has not seen is bound only at its next full pass.
    await eventually(volumes_are_seen)
    await post(claims)
    await post(world.pods)
    for item in (*claims, *world.pods):
        if FINALIZER in item["metadata"].get("finalizers", ()):
            await client.call("DELETE", address(item))
    await eventually(claims_are_done)


async def remove(client, world, namespaces):
    names = {(item["kind"], item["metadata"]["name"]) for item in world.objects}

    def is_own(item):
        return (
            item["metadata"].get("namespace") in namespaces
            or (item["kind"], item["metadata"]["name"]) in names
        )

    async def delete(item):
        await client.delete(address(item), item["metadata"]["uid"], gracePeriodSeconds=0)
        if item["metadata"].get("finalizers"):
            await client.patch(address(item), {"metadata": {"finalizers": None}})

    async def is_empty():
        left = [item for kind in PLURALS for item in await listed(client, kind) if is_own(item)]
        await in_batches(list(map(delete, left)))
        return not left

    await eventually(is_empty)


async def compare(client, namespaces, offered):
    """Returns the differences, and how often each rule was the only one to refuse a node."""

    def is_probe(pod):
        return pod["metadata"]["namespace"] in namespaces and not pod["spec"].get("nodeName")

    async def all_are_refused():
        return all(condition(pod, "PodScheduled") for pod in filter(is_probe, await listed(client, "Pod")))

    await eventually(all_are_refused)
    # The commands and audits read a snapshot, and the operator keeps footprints.
    world, inputs = Snapshot(await snapshot(client)), FilterInputs()
    await Cache(client, policies=True, filter_inputs=inputs).snapshot()
    of_operator, differences, counts = inputs.filters(world.nodes), [], Counter()
    for pod in filter(is_probe, world.pods.values()):
        refusals = list(world.rules.refusals(pod))
        theirs = offered.get(pod["metadata"]["uid"], set())
        counts.update(pods=1, pairs=len(world.names), offered=len(theirs))
        assert not world.rules.unchecked(pod)
        for position, node in enumerate(world.names):
            rules = {rule.name for rule, refused in refusals if refused[position]}
            counts.update(rules if len(rules) == 1 else ())
            if not (node in theirs) == (not rules) == of_operator.allows(pod, node):
                said = condition(pod, "PodScheduled")["message"]
                differences.append((pod["metadata"]["name"], node, sorted(rules), said))
    return differences, counts


@pytest.fixture
def namespaces(cluster):
    stages = "prod", "prod", "test"
    made = [Cluster(cluster.site, f"test-{secrets.token_hex(4)}").make_namespace(stage=one) for one in stages]
    return [one.namespace for one in made]


def test_the_filters_allow_the_nodes_that_kube_scheduler_offers(cluster, namespaces, launch, tmp_path):
    program = cluster.folder.kubectl.resolve().with_name("kube-scheduler")

    async def run(world):
        async with Client(cluster.folder.kubeconfig) as client:
            try:
                await create(client, world)
                with recording_extender() as (url, offered):
                    # One that starts now has seen every object before it looks at a pod.
                    config = write_config(cluster.folder, url, tmp_path / "config.json")
                    scheduler = launch([program, f"--config={config}", "--secure-port=0"])
                    try:
                        return await compare(client, namespaces, offered)
                    finally:
                        scheduler.kill()
            finally:
                await remove(client, world, namespaces)

    total = Counter()
    for seed, done in enumerate(range(0, PODS, PODS_PER_CLUSTER), SEED):
        differences, counts = asyncio.run(
            run(RandomCluster(seed, namespaces, min(PODS - done, PODS_PER_CLUSTER)))
        )
        assert not differences, f"seed {seed}"
        total += counts
    print(dict(total.most_common()))
    assert total["pods"] == PODS
    assert total.keys() >= RULES
