"""A managed node that advertises a vendor's resource name admits only as many of it as its kubelet would."""

import asyncio

import pytest

from kubeplace.advisor.explain import pending
from kubeplace.cluster.client import path
from kubeplace.discovery.nodes import read_node
from kubeplace.extender.binding import BindError
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import GPU, MEMORY, MILLI, NVIDIA, SPECS, container, node, report, room
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import waiting
from tests.policy.test_card_choice import gpu
from tests.scheduling.test_gangs import gang

SLOTS = "CUSTOM_SLOTS_NVIDIA_COM_GPU"
# As HAMi's manifests ask for a tenth of a card.
TENTH = {NVIDIA: 1, "nvidia.com/gpumem": 1600, "nvidia.com/gpucores": 10}


def advertising(name, cards, per_card=1, *, on_the_node=None, **fields):
    slots = [{"resource": NVIDIA, "perCard": per_card, "usable": cards * per_card}]
    listed = cards * per_card if on_the_node is None else on_the_node
    found = [gpu(index, memoryMib=16000, **fields) for index in range(cards)]
    return [report(name, found, slots=slots), node(name, resources={NVIDIA: str(listed)})]


def slots_of(cluster, name):
    uses = cluster.claim(name)["spec"]["resources"]
    return sum(int(use["amount"]) for use in uses if use["resourceClass"] == SLOTS)


async def bind(cluster, extender, *pods, at="a"):
    for one in pods:
        cluster.add(one)
        assert at in (await extender.filter(one["metadata"]["name"])).node_names
        await extender.bind(one["metadata"]["name"], at)


async def refusal(cluster, extender, one):
    cluster.add(one)
    reply = await extender.filter(one["metadata"]["name"])
    assert not reply.node_names
    (text,) = {**(reply.failed_nodes or {}), **(reply.failed_and_unresolvable_nodes or {})}.values()
    return text


def explained(cluster, name):
    everything = [item for items in cluster.api.objects.values() for item in items.values()]
    return pending(Snapshot(everything), cluster.api.pod(name))


@pytest.mark.parametrize(
    ("per_card", "on_the_node", "admitted"), [(1, 2, 2), (3, 6, 6), (3, 4, 4), (1, 9, 2)]
)
@in_virtual_time
async def test_shares_that_name_it_stop_at_the_lesser_of_the_agents_and_the_nodes_count(
    per_card, on_the_node, admitted
):
    cluster = Cluster(advertising("a", 2, per_card, on_the_node=on_the_node))
    extender = await cluster.extender()
    await bind(cluster, extender, *(waiting(f"p{n}", TENTH) for n in range(admitted)))
    assert f"Not enough {NVIDIA} at the kubelet" in await refusal(cluster, extender, waiting("over", TENTH))
    await bind(cluster, extender, waiting("ours", {MILLI: 100}))
    assert (slots_of(cluster, "p0"), slots_of(cluster, "ours")) == (1, 0)


@in_virtual_time
async def test_a_node_that_has_not_opted_in_counts_none():
    cluster = Cluster(report("a", [gpu(0, memoryMib=16000)]), node("a"))
    await bind(cluster, await cluster.extender(), *(waiting(f"p{n}", TENTH) for n in range(10)))
    assert slots_of(cluster, "p9") == 0


@in_virtual_time
async def test_init_containers_use_the_slots_again_and_sidecars_keep_theirs():
    cluster = Cluster(advertising("a", 8))
    first, sidecar = container({NVIDIA: 3}, "first"), container({NVIDIA: 1}, "side", restartPolicy="Always")
    pods = (
        waiting("p", {NVIDIA: 2}, initContainers=[first]),
        waiting("q", {NVIDIA: 2}, initContainers=[sidecar]),
    )
    await bind(cluster, await cluster.extender(), *pods)
    assert (slots_of(cluster, "p"), slots_of(cluster, "q")) == (3, 3)


@in_virtual_time
async def test_of_two_replicas_that_claim_the_last_slot_the_later_withdraws():
    cluster = Cluster(advertising("a", 1), waiting("p", TENTH), waiting("q", TENTH))
    first, second = await cluster.extender(), await cluster.extender()
    won, lost = await asyncio.gather(first.bind("p", "a"), second.bind("q", "a"), return_exceptions=True)
    assert (won, type(lost), cluster.claim("q")) == ("a.gpu-0", BindError, None)


@in_virtual_time
async def test_another_schedulers_pod_takes_a_slot_and_a_card_that_nobody_has():
    cluster = Cluster(advertising("a", 2))
    extender = await cluster.extender()
    await cluster.operator()
    await bind(cluster, extender, waiting("ours", {GPU: 1}))
    foreign = {"schedulerName": "default-scheduler", "nodeName": "a"}
    cluster.add(waiting("theirs", {NVIDIA: 1}, **foreign))
    assert await refusal(cluster, extender, waiting("late", {MILLI: 100}))
    await cluster.wait(5)
    # The kubelet has a slot left, since our own pod named none.
    cluster.add(waiting("surplus", {NVIDIA: 1}, **foreign))
    await cluster.wait(30)
    given = {name: cluster.claim(name) for name in ("ours", "theirs", "surplus")}
    confirmed = {
        name: claim["spec"]["containers"][0]["devices"]
        for name, claim in given.items()
        if "kubeplace.io/unconfirmed" not in claim["metadata"]["labels"]
    }
    assert (confirmed, slots_of(cluster, "theirs")) == ({"ours": ["a.gpu-0"], "theirs": ["a.gpu-1"]}, 1)


@in_virtual_time
async def test_pods_from_before_the_node_opted_in_have_their_slots():
    cluster = Cluster(report("a", [gpu(0, memoryMib=16000)]), node("a"))
    extender = await cluster.extender()
    await bind(cluster, extender, waiting("old", TENTH))
    cluster.api.remove("devicereports", "a", "")
    opted_in, listing = advertising("a", 1)
    cluster.api.add(opted_in)
    cluster.api.add(
        *(one for one in read_node(listing, cluster.report_of("a")).manifests if SLOTS in str(one))
    )
    assert "at the kubelet" in await refusal(cluster, extender, waiting("new", TENTH))


@in_virtual_time
async def test_slots_that_have_gone_with_their_cards_are_not_over_capacity():
    cluster = Cluster(advertising("a", 1))
    extender = await cluster.extender()
    await bind(cluster, extender, waiting("p", TENTH))
    for name in ("a.custom-slots-nvidia-com-gpu", "a.gpu-0.pgpu"):
        await cluster.api.patch(path("inventories", name), {"spec": {"total": 0}})
    await cluster.wait()
    assert list(map(extender.mirror.ledger.is_over_capacity, [("a", SLOTS), ("a.gpu-0", "PGPU")])) == [
        False,
        True,
    ]


def test_a_pod_is_told_that_the_cards_are_out_of_service():
    one = waiting("p", {MEMORY: "1Gi"})
    found = pending(Snapshot([*advertising("a", 1, problem="paused"), one]), one)
    assert "No card for it is in service" in found["funnel"][-1]["reason"]


@in_virtual_time
async def test_preemption_evicts_the_pod_with_the_slot_and_holds_it():
    cluster = Cluster(advertising("a", 1))
    extender = await cluster.extender()
    await bind(cluster, extender, waiting("bystander", {MILLI: 100}), waiting("named", TENTH, priority=1))
    cluster.add(refused(waiting("urgent", TENTH, priority=9)))
    assert await cluster.evicted() == ["named"]
    cluster.api.remove("pods", "named")
    await cluster.wait(1)
    assert await refusal(cluster, extender, waiting("thief", TENTH))
    assert (await extender.filter("urgent")).node_names == ["a"]
    await extender.bind("urgent", "a")
    assert slots_of(cluster, "urgent") == 1


@pytest.mark.parametrize(("size", "rooms"), [(3, ["a", "b"]), (4, [])])
@in_virtual_time
async def test_a_gang_gets_room_only_with_a_slot_for_each_member(size, rooms):
    members = [refused(waiting(f"m{n}", TENTH, **gang("g", size))) for n in range(size)]
    cluster = Cluster(advertising("a", 2), advertising("b", 1), members)
    await cluster.evicted()
    assert sorted(set(cluster.rooms())) == rooms


@in_virtual_time
async def test_a_pod_needs_a_slot_in_a_reservation_that_holds_none():
    web = {"app": "web"}
    rooms = [room(f"r{card}", "a", card, selector={"matchLabels": web}) for card in (0, 1)]
    cluster = Cluster(advertising("a", 3), rooms)
    extender = await cluster.extender()
    await bind(cluster, extender, waiting("x", TENTH), waiting("y", TENTH), waiting("p", TENTH, labels=web))
    assert slots_of(cluster, "p") == 1
    assert "at the kubelet" in await refusal(cluster, extender, waiting("q", TENTH, labels=web))


@in_virtual_time
async def test_explain_names_the_slots_and_the_pod_that_has_them():
    cluster = Cluster(advertising("a", 1))
    await bind(cluster, await cluster.extender(), waiting("bystander", {MILLI: 100}), waiting("named", TENTH))
    cluster.add(waiting("p", TENTH))
    found = explained(cluster, "p")
    assert found["funnel"][-1]["rule"] == "NoSlots"
    assert [one["waitFor"] for one in found["advice"] if "waitFor" in one] == [["default/named"]]


@pytest.mark.parametrize(
    ("required", "cards"),
    [("hard", "b"), ("cgroup", "b"), ("MPS", "c"), ("mps, hard", "bc"), ("mig", ""), ("eviction", "")],
)
@in_virtual_time
async def test_a_pod_that_requires_enforcement_goes_only_to_a_card_that_has_it(required, cards):
    means = {"a": ["metering"], "b": ["cgroup", "metering"], "c": ["MPS"]}
    cluster = Cluster(*(advertising(name, 1, enforcements=own) for name, own in means.items()))
    cluster.add(waiting("p", {MILLI: 100}, annotations={"kubeplace.io/gpu-enforcement": required}))
    reply = await (await cluster.extender()).filter("p")
    assert "".join(sorted(reply.node_names or ())) == cards
    if not cards:
        found = explained(cluster, "p")
        assert "No GPU is able to enforce a share by" in str(found["funnel"][-1])
        assert "kubeplace.io/gpu-enforcement" in found["advice"][0]["text"]


@pytest.mark.parametrize(
    ("limits", "specs", "fits"),
    [
        ({"nvidia.com/mig-3g.20gb": 1}, {}, True),
        ({MEMORY: "2Gi"}, {}, False),
        ({}, {SPECS: "resources:PGPU: 1"}, True),
        ({}, {SPECS: "resources:PGPU: 100m"}, False),
    ],
)
def test_a_mig_instance_is_a_hard_limit_only_for_a_pod_that_has_all_of_it(limits, specs, fits):
    instance = {"index": 0, "id": "MIG-0", "memoryMib": 20000, "profile": "3g.20gb"}
    objects = [report("a", [gpu(0, memoryMib=40000, partitioned=True, slices=[instance])]), node("a")]
    for required, expected in (({}, True), ({"kubeplace.io/gpu-enforcement": "hard"}, fits)):
        assert (
            bool(Snapshot(objects).trial(waiting("p", limits, annotations=specs | required)).placed)
            == expected
        )


@pytest.mark.parametrize(
    ("hog", "share", "words"),
    [
        ({MILLI: 2000}, {MILLI: 250}, "names 250, and"),
        ({MEMORY: "32Gi"}, {MEMORY: "1Gi"}, "names 1024Mi, and"),
    ],
)
@in_virtual_time
async def test_a_listed_sum_counts_another_schedulers_pod_that_no_card_could_serve(hog, share, words):
    listing = node("a", 2, memory=16384, resources={MILLI: "2000", MEMORY: "32Gi"})
    cluster = Cluster(listing, waiting("hog", hog, nodeName="a", schedulerName="default-scheduler"))
    extender = await cluster.extender()
    assert words in await refusal(cluster, extender, waiting("p", share))
    cluster.api.remove("pods", "hog")
    await bind(cluster, extender, waiting("q", share))
