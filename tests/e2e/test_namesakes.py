"""A write that is meant for a leaving object never deletes the next one of its name.

The API server loses these races in about one round of 20 if the write is a plain patch.
"""

import asyncio
from contextlib import suppress

from kubeplace.api.names import FINALIZER, NUDGED
from kubeplace.cluster import claims
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod
from tests.manifests import allocation, pod

ROUNDS, RIVALS = 150, 3


def race(cluster, plural, manifest, write, end):
    """Each round makes the object, and ends it while rivals write. The next waits for none of them."""

    async def rounds():
        async with Client(cluster.site.kubeconfig) as client, asyncio.timeout(120):
            writes, lost = [], 0
            for _ in range(ROUNDS):
                made = await create(client)
                await asyncio.gather(*writes)
                lost += await client.get(path(plural, "same", cluster.namespace)) is None
                writes = await end(client, made, lambda *given: rivals(client, *given))
            await asyncio.gather(*writes)
            return lost

    async def create(client):
        while True:
            try:
                return await client.create(path(plural, namespace=cluster.namespace), manifest)
            except ClusterError as error:
                if error.status != 409:
                    raise

    def rivals(client, *given):
        async def one():
            with suppress(ClusterError):
                await write(client, *given)

        return [asyncio.create_task(one()) for _ in range(RIVALS)]

    return asyncio.run(rounds())


def test_rival_releases_spare_the_next_claim(cluster):
    claim, key = allocation("same", ("n", "VCPU", 1)), f"{cluster.namespace}/same"
    claim["metadata"]["finalizers"] = [FINALIZER]

    async def end(client, made, rivals):
        uid = made["metadata"]["uid"]
        return rivals(key, uid, await client.delete(claims.allocation_path(key), uid))

    assert race(cluster, "allocations", claim, claims.drop_finalizer, end) == 0


def test_nudges_spare_the_next_pod(cluster):
    async def end(client, made, rivals):
        writes = rivals(LivePod.of(read_pod(made)))
        await client.delete(path("pods", "same", cluster.namespace), made["metadata"]["uid"])
        return writes

    assert race(cluster, "pods", pod("same", schedulerName="nobody"), claims.nudge, end) == 0


def test_a_nudge_reaches_a_pod_that_has_changed_since_it_was_read(cluster):
    seen = LivePod.of(read_pod(cluster.create(pod("p", schedulerName="nobody"))))
    cluster.patch("pods", "p", {"metadata": {"labels": {"changed": "since"}}})

    async def nudge():
        async with Client(cluster.site.kubeconfig) as client:
            await claims.nudge(client, seen)

    asyncio.run(nudge())
    assert NUDGED in cluster.get("pods", "p")["metadata"]["annotations"]
