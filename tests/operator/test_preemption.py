"""Preemption and gangs, from the watch to the evictions, on the API server in memory."""

from datetime import UTC, datetime

from kubeplace.cluster.client import ClusterError, path
from kubeplace.cluster.clock import stamp
from tests.extender.test_filter import nudged
from tests.manifests import GPU, MILLI, node, room
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import SPOT, gang
from tests.scheduling.test_needless_evictions import away_from, host, near


def urgent(name="p", limits=None, **fields):
    return refused(waiting(name, limits or {GPU: 1}, priority=9, **fields))


@in_virtual_time
async def test_room_is_held_before_the_eviction_and_goes_to_the_preemptor_alone():
    cluster, held = Cluster(node("a", 1), running("v", "a", 0), urgent(), waiting("other", {GPU: 1})), []
    cluster.api.hooks.append(lambda _, at, __: at.endswith("/eviction") and held.append(cluster.rooms()))
    assert await cluster.evicted() == ["v"]
    assert held[0] == ["a"]
    cluster.api.remove("pods", "v")
    extender = await cluster.extender()
    assert (await extender.filter("other")).node_names == []
    assert await extender.bind("p", "a") == "a.gpu-0"
    await cluster.wait(1)
    assert cluster.rooms() == []


@in_virtual_time
async def test_an_eviction_that_is_refused_is_tried_ever_more_seldom_and_holds_no_room():
    cluster, tries = Cluster(node("a", 1), running("v", "a", 0), urgent()), []

    def refuse(_, address, __):
        if address.endswith("/eviction"):
            tries.append(cluster.clock.monotonic())
            raise ClusterError(429, "a budget forbids it")

    cluster.api.hooks.append(refuse)
    assert await cluster.evicted(200) == []
    assert cluster.rooms() == []
    assert tries[1] - tries[0] < 6 < 30 <= tries[-1] - tries[-2]


@in_virtual_time
async def test_room_that_its_pod_does_not_take_is_given_back():
    cluster = Cluster(node("a", 1), running("v", "a", 0), urgent())
    await cluster.evicted()
    cluster.api.remove("pods", "v")
    await cluster.wait(29)
    assert cluster.rooms() == ["a"]
    await cluster.wait(3)
    assert cluster.rooms() == []


@in_virtual_time
async def test_a_gang_gets_room_only_when_all_of_it_is_there():
    first, second = (refused(waiting(name, {GPU: 1}, **gang("g", 2))) for name in "xy")
    cluster = Cluster(node("a", 1), node("b", 1), first)
    await cluster.evicted()
    assert (cluster.rooms(), cluster.events()) == ([], [("GangWaits", "Waiting for 1 more of its gang g")])
    cluster.add(second)
    await cluster.wait(1)
    assert cluster.rooms() == ["a", "b"]


@in_virtual_time
async def test_a_gang_that_stays_short_gives_its_room_back():
    cluster = Cluster(node("a", 1), running("x", "a", 0, **gang("g", 2)))
    assert await cluster.evicted(59) == []
    await cluster.wait(3)
    assert cluster.api.evicted == ["x"]


@in_virtual_time
async def test_a_victims_replacement_is_kept_off_the_node_that_it_was_evicted_to_unblock():
    victim = running("w", "a", 0, labels={"app": "w"})
    cluster = Cluster(
        host("a", 2), victim, urgent(**away_from("w")), waiting("w2", {"cpu": 1}, labels={"app": "w"})
    )
    assert await cluster.evicted() == ["w"]
    cluster.api.remove("pods", "w")
    extender = await cluster.extender()
    assert (await extender.filter("w2")).node_names == []
    assert extender.rejections() == {"KeptOff": 1}
    assert await extender.bind("p", "a")
    await cluster.wait(1)
    assert nudged(cluster) == ["w2"]


@in_virtual_time
async def test_a_terminating_pod_that_repels_the_preemptor_from_afar_is_waited_for():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "p"}}}
    repels = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    nodes = [node(name, cards, labels={"zone": "z"}) for name, cards in (("a", 2), ("b", 1))]
    cluster = Cluster(*nodes, running("v", "a", 0, 1), urgent(limits={GPU: 2}, labels={"app": "p"}))
    leaving = running("t", "b", 0, affinity=repels, priority=99)
    leaving[0]["metadata"]["deletionTimestamp"] = stamp(
        datetime.fromtimestamp(cluster.clock.wall() + 100, UTC)
    )
    cluster.add(leaving)
    assert await cluster.evicted(5) == ["v"]
    cluster.api.remove("pods", "v")
    await cluster.wait(60)
    assert cluster.rooms() == ["a"]


def borrower(name, node_name, **more):
    pod, claim = running(name, node_name, 0, annotations=SPOT, **more)
    claim["spec"] |= {"takesOver": f"room-{node_name}", "lodges": True, "supply": "spot"}
    return [pod, claim]


def reserved(node_name):
    return room(f"room-{node_name}", node_name, 0, selector={"matchLabels": {"app": "owner"}})


def owner(limits=None, labels=None, **more):
    return refused(waiting("p", limits or {GPU: 1}, labels={"app": "owner"} | (labels or {}), **more))


@in_virtual_time
async def test_a_borrower_leaves_only_a_room_on_whose_node_the_owner_may_land():
    cordoned = node("a", 1) | {"spec": {"unschedulable": True}}
    rooms = reserved("a"), reserved("b"), borrower("s", "a"), borrower("t", "b")
    assert await Cluster(cordoned, node("b", 1), *rooms, owner()).evicted() == ["t"]


@in_virtual_time
async def test_of_two_borrowers_the_one_with_the_owners_host_port_leaves():
    first, second = (borrower(name, "a", milli=400) for name in "st")
    waiter = owner({MILLI: 500})
    for pod in (first[0], waiter):
        pod["spec"]["containers"][0]["ports"] = [{"hostPort": 80, "containerPort": 80}]
    assert await Cluster(node("a", 1), reserved("a"), first, second, waiter).evicted() == ["s"]


@in_virtual_time
async def test_no_borrower_leaves_for_an_incomplete_gang_or_a_pod_that_cannot_be_checked():
    for waiter in (owner(**gang("g", 4)), owner(resourceClaims=[{"name": "c", "resourceClaimName": "c"}])):
        assert await Cluster(node("a", 1), reserved("a"), borrower("s", "a"), waiter).evicted() == []


@in_virtual_time
async def test_an_owner_that_cannot_be_fetched_stops_no_other_preemptor():
    cluster = Cluster(
        node("a", 1), node("b", 1), reserved("a"), borrower("s", "a"), owner(), running("v", "b", 0)
    )
    cluster.add(urgent("u"))

    def fail(_, address, __):
        if address.endswith("/pods/p"):
            raise ClusterError(500, "it broke")

    cluster.api.hooks.append(fail)
    assert await cluster.evicted() == ["v"]


@in_virtual_time
async def test_a_nominee_that_never_reached_the_extender_is_nudged_once_its_room_is_vacant():
    cluster = Cluster(host("a", 1), running("v", "a", 0, **away_from("p")), urgent(labels={"app": "p"}))
    assert await cluster.evicted() == ["v"]
    assert nudged(cluster) == []
    cluster.api.remove("pods", "v")
    await cluster.wait(5)
    assert nudged(cluster) == ["p"]


@in_virtual_time
async def test_no_later_preemptor_evicts_the_pod_that_a_nominees_affinity_needs():
    pods = running("cache", "a", 0, labels={"app": "cache"}), running("v", "a", 1)
    assert await Cluster(host("a", 2), *pods, urgent(**near("cache")), urgent("q")).evicted() == ["v"]


def storage_class(provisioner):
    return {
        "kind": "StorageClass",
        "metadata": {"name": "disks"},
        "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
    }


def with_a_claim(name):
    spec = {"storageClassName": "disks", "resources": {"requests": {"storage": "1Gi"}}}
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default"},
        "spec": spec,
    }
    return [claim, urgent(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])]


@in_virtual_time
async def test_room_is_kept_while_its_pods_volume_is_being_made():
    cluster = Cluster(node("a", 1), running("v", "a", 0), storage_class("csi.example.com"), with_a_claim("p"))
    assert await cluster.evicted() == ["v"]
    cluster.api.remove("pods", "v")
    chosen = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}}
    await cluster.api.patch(path("persistentvolumeclaims", "p", "default"), chosen)
    await cluster.wait(300)
    assert cluster.rooms() == ["a"]
    await cluster.wait(310)
    assert cluster.rooms() == []


@in_virtual_time
async def test_two_pods_do_not_both_evict_for_one_free_volume():
    spec = {"storageClassName": "disks", "capacity": {"storage": "1Gi"}}
    volume = {
        "kind": "PersistentVolume",
        "metadata": {"name": "one"},
        "spec": spec,
        "status": {"phase": "Available"},
    }
    storage = storage_class("kubernetes.io/no-provisioner"), volume, with_a_claim("p"), with_a_claim("q")
    cluster = Cluster(node("a", 2), running("v", "a", 0), running("w", "a", 1), *storage)
    assert len(await cluster.evicted()) == 1
