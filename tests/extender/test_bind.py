"""Claim, verify and bind, on the API server in memory."""

import asyncio

import pytest

from kubeplace.cluster.client import ClusterError
from kubeplace.extender.binding import BindError, PodGoneError
from tests.manifests import GPU, node, room
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting


def once(cluster, suffix, action):
    """Does something just before the first write to an address that ends so."""

    def hook(method, address, _):
        if method == "POST" and address.endswith(suffix):
            cluster.api.hooks.remove(hook)
            action()

    cluster.api.hooks.append(hook)


@in_virtual_time
async def test_a_pod_is_bound_after_its_claim_is_stored_with_the_reasons_for_it():
    cluster, stored = Cluster(node("a", 1), waiting("p", {GPU: 1})), []
    extender = await cluster.extender()
    once(cluster, "/binding", lambda: stored.append(cluster.claim("p")))
    await extender.filter("p")
    assert await extender.bind("p", "a") == "a.gpu-0"
    assert '"policy":"default"' in stored[0]["metadata"]["annotations"]["kubeplace.io/verdict"]


@in_virtual_time
async def test_of_two_replicas_that_claim_one_card_the_later_withdraws():
    cluster = Cluster(node("a", 1), waiting("p", {GPU: 1}), waiting("q", {GPU: 1}))
    first, second = await cluster.extender(), await cluster.extender()
    won, lost = await asyncio.gather(first.bind("p", "a"), second.bind("q", "a"), return_exceptions=True)
    assert (won, type(lost)) == ("a.gpu-0", BindError)
    assert (cluster.claim("q"), cluster.api.pod("q")["spec"].get("nodeName")) == (None, None)


@in_virtual_time
async def test_a_claim_that_comes_second_is_followed_by_another_card():
    cluster = Cluster(node("a", 2), waiting("p", {GPU: 1}))
    extender = await cluster.extender()
    once(cluster, "/allocations", lambda: cluster.add(running("rival", "a", 0)))
    assert await extender.bind("p", "a") == "a.gpu-1"


@in_virtual_time
async def test_a_binding_without_an_answer_is_fenced_and_leaves_no_claim():
    def fail():
        raise ClusterError(0, "no answer")

    cluster = Cluster(node("a", 1), waiting("p", {GPU: 1}))
    extender = await cluster.extender()
    once(cluster, "/binding", fail)
    with pytest.raises(BindError, match="no answer"):
        await extender.bind("p", "a")
    assert "kubeplace.io/fenced" in cluster.api.pod("p")["metadata"]["annotations"]
    assert cluster.claim("p") is None


@in_virtual_time
async def test_a_pod_that_is_deleted_meanwhile_is_no_failure_and_leaves_no_claim():
    cluster = Cluster(node("a", 1), waiting("p", {GPU: 1}))
    extender = await cluster.extender()
    namesake = waiting("p", {GPU: 1})
    namesake["metadata"]["uid"] = "another"
    once(cluster, "/binding", lambda: (cluster.api.remove("pods", "p"), cluster.add(namesake)))
    with pytest.raises(PodGoneError):
        await extender.bind("p", "a")
    assert cluster.claim("p") is None


@in_virtual_time
async def test_a_pod_takes_the_card_of_its_reservation_although_another_is_free():
    cluster = Cluster(node("a", 2), room("r", "a", 1, ownerUid="p"), waiting("p", {GPU: 1}))
    assert await (await cluster.extender()).bind("p", "a") == "a.gpu-1"
    assert cluster.claim("p")["spec"]["takesOver"] == "r"
