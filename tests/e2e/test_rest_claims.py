"""Outside consumers and pods on one ledger."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import pytest
import requests

from kubeplace.cluster.client import Client
from kubeplace.rest.allocations import replace_several
from kubeplace.rest.call import Call
from kubeplace.rest.errors import ApiError
from kubeplace.rest.reshaper import reshape
from kubeplace.rest.store import Store
from kubeplace.rest.writes import Writes
from kubeplace.sandbox.chart import NAMESPACE
from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import Cluster, until
from tests.manifests import GPU, MILLI, allocation, command, node, pod, provider
from tests.rest.api import Api, claim, error_of


@pytest.fixture
def replica(cluster, rest, launch):
    port, kubeconfig = reserved_port(), cluster.folder.private("rest.kubeconfig")
    launch(command("rest", f"--port={port}", f"--namespace={NAMESPACE}", f"--kubeconfig={kubeconfig}"))
    api = Api(f"http://127.0.0.1:{port}", rest.token)

    def answers():
        with suppress(requests.ConnectionError):
            return api.call("GET", "/traits").ok

    until(answers)
    return api


def card_of(cluster, rest):
    cluster.add_nodes(node("a", 1))
    card = until(lambda: rest.uuid_of("a.gpu-0"))
    until(lambda: "PGPU" in rest.used(card))
    return card


def at_once(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(*call) for call in calls]]


def overtaken(cluster, handler, body, rival, before="/allocations"):
    """The status of a call whose checks have passed when `rival` acts, just before its first such write."""
    rivals = [rival]

    class Slow(Client):
        async def call(self, method, url_path, **options):
            if method != "GET" and before in url_path and rivals:
                rivals.pop()()
            return await super().call(method, url_path, **options)

    async def make_call():
        async with Slow(cluster.folder.private("rest.kubeconfig")) as client:
            store = Store(client, NAMESPACE)
            watching = asyncio.create_task(store.run())
            await store.wait_synced()
            try:
                call = Call(store, Writes(client, store), {}, [], json.dumps(body).encode(), None)
                return (await handler(call)).status
            except ApiError as error:
                return error.status
            finally:
                watching.cancel()

    status = asyncio.run(make_call())
    assert not rivals
    return status


def stock(rest, uuid):
    return rest.get(f"/resource_providers/{uuid}/inventories")


def test_a_pods_share_is_rounded_up_readable_and_never_writable(cluster, rest):
    card = card_of(cluster, rest)
    uid = cluster.create(pod("p", {MILLI: 250}))["metadata"]["uid"]
    cluster.bound("p")
    shown = until(lambda: (found := rest.get(f"/allocations/{uid}"))["allocations"] and found)
    assert (shown["project_id"], shown["consumer_type"]) == (cluster.namespace, "POD")
    assert shown["allocations"][card]["resources"] == rest.used(card) == {"PGPU": 1}
    assert rest.get("/allocation_candidates?resources=PGPU:1")["allocation_requests"] == []
    assert rest.claim(card, PGPU=1).status_code == 409
    emptied = claim(card, shown["consumer_generation"])
    assert rest.call("PUT", f"/allocations/{uid}", emptied).status_code == 403
    assert rest.call("POST", "/allocations", {uid: emptied}).status_code == 403
    assert rest.call("DELETE", f"/allocations/{uid}").status_code == 403

    path = f"/resource_providers/{card}/inventories"
    rest.ok("PUT", path, rest.get(path))
    assert cluster.get("inventories", "a.gpu-0.pgpu")["spec"]["stepSize"] == "1m"


def test_a_pod_waits_for_an_outside_consumer(cluster, rest):
    card, consumer = card_of(cluster, rest), uuid4()
    assert rest.claim(card, consumer, PGPU=1).ok
    cluster.create(pod("p", {GPU: 1}))
    cluster.refused("p", "GPU")
    rest.ok("DELETE", f"/allocations/{consumer}")
    assert cluster.bound("p") == ("a", ["a.gpu-0"])


def test_a_pod_and_a_consumer_never_both_get_the_last_card(cluster, rest):
    card = card_of(cluster, rest)
    for turn in range(12):
        name, consumer = f"p{turn}", uuid4()
        metadata = cluster.create(pod(name, {GPU: 1}, schedulerName="by-hand"))["metadata"]
        bind = {"PodName": name, "PodNamespace": cluster.namespace, "PodUID": metadata["uid"], "Node": "a"}
        _, claimed = at_once((cluster.verb, "bind", bind), (lambda c: rest.claim(card, c, PGPU=1), consumer))
        assert claimed.status_code in (204, 409)
        assert bool(cluster.get("pods", name)["spec"].get("nodeName")) + claimed.ok <= 1
        cluster.delete("pods", name, gracePeriodSeconds=0)
        rest.call("DELETE", f"/allocations/{consumer}")
        until(lambda: not cluster.list("allocations") and rest.used(card) == {"PGPU": 0})


def test_two_replicas_give_the_last_unit_to_exactly_one_and_the_loser_keeps_its_own(rest, replica):
    pool = rest.provider("pool", DISK_GB=3)
    until(lambda: replica.uuid_of("pool") and replica.used(pool))
    for _ in range(15):
        rivals = {uuid4(): rest, uuid4(): replica}
        for consumer, api in rivals.items():
            assert api.claim(pool, consumer, DISK_GB=1).ok
        grow = [(lambda c, api: api.claim(pool, c, 1, DISK_GB=2), *rival) for rival in rivals.items()]
        answers = [response.status_code for response in at_once(*grow)]
        assert sorted(answers) == [204, 409]
        for (consumer, api), status in zip(rivals.items(), answers, strict=True):
            held = api.get(f"/allocations/{consumer}")
            amount = held["allocations"][pool]["resources"]["DISK_GB"]
            assert (amount, held["consumer_generation"]) == ((2, 2) if status == 204 else (1, 1))
            api.ok("DELETE", f"/allocations/{consumer}")
        until(lambda: rest.used(pool) == replica.used(pool) == {"DISK_GB": 0})

    path = f"/resource_providers/{pool}/aggregates"
    for _ in range(5):
        current = until(lambda: (found := rest.get(path)) == replica.get(path) and found)
        both = [(api.call, "PUT", path, current | {"aggregates": [str(uuid4())]}) for api in (rest, replica)]
        assert sorted(response.status_code for response in at_once(*both)) == [200, 409]


def test_a_full_provider_passes_from_one_consumer_to_another(rest):
    pool, old, new = rest.provider("pool", DISK_GB=2), str(uuid4()), str(uuid4())
    assert rest.claim(pool, old, DISK_GB=2).ok
    rest.ok("POST", "/allocations", {new: claim(pool, DISK_GB=2), old: claim(pool, 1)})
    assert list(rest.get(f"/resource_providers/{pool}/allocations")["allocations"]) == [new]


def test_a_write_for_several_consumers_that_loses_a_race_is_undone(cluster, rest):
    pool, (giver, grower, newcomer) = rest.provider("pool", DISK_GB=6), (str(uuid4()) for _ in range(3))
    assert rest.claim(pool, giver, DISK_GB=1).ok
    assert rest.claim(pool, grower, DISK_GB=1).ok

    def held():
        return [rest.get(f"/allocations/{consumer}") for consumer in (giver, grower, newcomer)]

    before = held()
    body = {giver: claim(pool, 1), grower: claim(pool, 1, DISK_GB=3), newcomer: claim(pool, DISK_GB=3)}
    rival = allocation("rival", ("pool", "DISK_GB", 1))
    assert overtaken(cluster, replace_several, body, lambda: cluster.create(rival)) == 409
    until(lambda: rest.used(pool) == {"DISK_GB": 3})
    assert held() == before
    cluster.delete("allocations", "rival")
    until(lambda: rest.used(pool) == {"DISK_GB": 2})
    rest.ok("POST", "/allocations", body)


@pytest.fixture
def reshaping(rest):
    """A consumer's VGPU moves from the host to a card, whose disk grows and is taken whole."""
    host, card, consumer = rest.provider("host", VGPU=2), rest.provider("card", DISK_GB=1), str(uuid4())
    assert rest.claim(host, consumer, VGPU=1).ok
    moved = {"VGPU": {"total": 2}, "DISK_GB": {"total": 2, "max_unit": 2}}
    inventories = {
        host: stock(rest, host) | {"inventories": {}},
        card: stock(rest, card) | {"inventories": moved},
    }
    allocations = {consumer: claim(card, 1, VGPU=1, DISK_GB=2)}
    return host, card, consumer, {"inventories": inventories, "allocations": allocations}


def test_a_reshape_that_loses_a_race_is_undone(cluster, rest, reshaping):
    host, card, consumer, body = reshaping
    before = [stock(rest, uuid)["inventories"] for uuid in (host, card)], rest.get(f"/allocations/{consumer}")
    rival = allocation("rival", ("card", "DISK_GB", 1))
    assert overtaken(cluster, reshape, body, lambda: cluster.create(rival)) == 409
    until(lambda: [stock(rest, uuid)["inventories"] for uuid in (host, card)] == before[0])
    until(lambda: (rest.used(host), rest.used(card)) == ({"VGPU": 1}, {"DISK_GB": 1}))
    assert rest.get(f"/allocations/{consumer}") == before[1]


def test_a_reshape_whose_claims_have_moved_ends_well_though_a_provider_is_edited(cluster, rest, reshaping):
    host, card, _, body = reshaping

    def edit():
        cluster.patch("resourceproviders", "host", {"spec": {"aggregates": ["rack-7"]}})

    assert overtaken(cluster, reshape, body, edit, before="/resourceproviders/host") == 204
    until(lambda: (rest.used(host), rest.used(card)) == ({}, {"VGPU": 1, "DISK_GB": 2}))


def test_candidates_follow_a_providers_new_uuid(cluster, rest):
    def shown():
        answer = rest.get("/allocation_candidates?resources=DISK_GB:1")
        return [request["mappings"][""] for request in answer["allocation_requests"]], [
            *answer["provider_summaries"]
        ]

    first, second = rest.provider("pool", DISK_GB=1), str(uuid4())
    assert shown() == ([[first]], [first])
    cluster.patch("resourceproviders", "pool", {"metadata": {"annotations": {"kubeplace.io/uuid": second}}})
    until(lambda: shown() == ([[second]], [second]))


def test_a_uuid_may_come_without_dashes(rest):
    uuid, consumer = uuid4(), uuid4()
    assert rest.ok("POST", "/resource_providers", {"name": "a", "uuid": uuid.hex})["uuid"] == str(uuid)
    assert rest.claim(rest.provider("pool", DISK_GB=1), consumer.hex.upper(), DISK_GB=1).ok
    assert rest.get(f"/allocations/{consumer}")["allocations"]


@pytest.mark.parametrize(("age", "status"), [(0, 409), (120, 204)])
def test_a_claim_that_was_never_verified_counts_but_is_not_shown_as_held(cluster, rest, age, status):
    pool, consumer = rest.provider("pool", DISK_GB=2), str(uuid4())
    left = allocation(consumer, ("pool", "DISK_GB", 2))
    mark = {"since": time.time() - age, "held": []}
    left["metadata"]["annotations"] = {"kubeplace.io/changing": json.dumps(mark)}
    Cluster(cluster.site, NAMESPACE).create(left)
    until(lambda: rest.used(pool) == {"DISK_GB": 2})
    assert rest.get(f"/allocations/{consumer}") == {"allocations": {}}
    assert rest.claim(pool, consumer, DISK_GB=1).status_code == status


def test_what_kubectl_made_has_stable_uuids_and_moves_the_generation(cluster, rest):
    cluster.create(provider("a", aggregates=["rack-7"]))
    uuid = until(lambda: rest.uuid_of("a"))
    shown = rest.get(f"/resource_providers/{uuid}/aggregates")
    rest.ok(
        "PUT",
        f"/resource_providers/{rest.provider('b')}/aggregates",
        shown | {"resource_provider_generation": 1},
    )
    assert cluster.get("resourceproviders", "b")["spec"]["aggregates"] == ["rack-7"]
    cluster.patch("resourceproviders", "a", {"spec": {"aggregates": []}})
    assert error_of(rest.call("PUT", f"/resource_providers/{uuid}/aggregates", shown)) == (
        409,
        "concurrent_update",
    )
    cluster.delete("resourceproviders", "a")
    until(lambda: not rest.uuid_of("a"))
    cluster.create(provider("a"))
    assert until(lambda: rest.uuid_of("a")) == uuid
