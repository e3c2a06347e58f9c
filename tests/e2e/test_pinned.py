"""Pods that come to a managed node with `nodeName`, whose cards the operator finds."""

import asyncio
import time

import pytest

from kubeplace.cluster import claims
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client
from kubeplace.state.claims import Holding
from tests.e2e.cluster import until
from tests.manifests import GPU, MILLI, node, pod


def confirmed(cluster, name):
    """The cards that the agent would hand over."""
    stored = until(lambda: cluster.allocation(name))
    if "kubeplace.io/unconfirmed" in stored["metadata"]["labels"]:
        return []
    return [card for entry in stored["spec"].get("containers", ()) for card in entry["devices"]]


def test_pods_that_wait_for_one_card_get_it_in_turn(cluster):
    cluster.add_nodes(node("n", 1))
    cluster.create(pod("a", {GPU: 1}, nodeName="n"))
    until(lambda: confirmed(cluster, "a"))
    waiting, holder = {"b", "c", "d"}, "a"
    cluster.create(*(pod(name, {GPU: 1}, nodeName="n") for name in waiting))
    assert not any(confirmed(cluster, name) for name in waiting)
    while waiting:
        cluster.delete("pods", holder)
        (holder,) = until(lambda: [name for name in waiting if confirmed(cluster, name)], 20)
        waiting.remove(holder)


@pytest.mark.parametrize(
    ("cards", "limits"), [(0, {GPU: 2}), (1, {GPU: 2, MILLI: 250})], ids=["none yet", "too few"]
)
def test_a_pod_waits_for_all_its_cards(cluster, cards, limits):
    cluster.add_nodes(node("n", cards))
    cluster.create(pod("p", limits, nodeName="n"))
    cluster.uses("p")
    time.sleep(1)
    assert confirmed(cluster, "p") == []
    cluster.kubectl("label", "node", "n", "nvidia.com/gpu.count=2", "--overwrite")
    assert until(lambda: confirmed(cluster, "p"), 20) == ["n.gpu-0", "n.gpu-1"]


def test_a_pod_gets_no_cards_that_break_its_topology(cluster):
    cluster.add_nodes(node("n", 2))
    cluster.create(pod("p", {GPU: 2}, annotations={"kubeplace.io/gpu-topology": "nvlink"}, nodeName="n"))
    cluster.uses("p")
    time.sleep(1)
    assert confirmed(cluster, "p") == []


def test_a_confirmed_guess_is_not_moved_by_an_operator_whose_watch_trails(cluster):
    cluster.add_nodes(node("n", 2))
    cluster.create(pod("p", {GPU: 1}, nodeName="n"))
    assert until(lambda: confirmed(cluster, "p")) == ["n.gpu-0"]

    async def guess_again():
        async with Client(cluster.site.kubeconfig) as client:
            cache = Cache(client)
            (claim,) = (await cache.snapshot()).claims.values()
            claim.unconfirmed = True
            other = Holding("n", {("n.gpu-1", "PGPU"): 1000}, {"main": ("n.gpu-1",)})
            await claims.change(client, claim, other)

    asyncio.run(guess_again())
    assert confirmed(cluster, "p") == ["n.gpu-0"]
