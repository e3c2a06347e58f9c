"""Pods with claims among the other features, and what becomes of their claims."""

import asyncio
import re

import pytest

from kubeplace.api.audits import AuditSpec
from kubeplace.api.reservations import ReservationSpec
from kubeplace.api.schema import read_spec
from kubeplace.cluster.client import ClusterError
from kubeplace.extender.binding import BindError
from kubeplace.operator.reservations.rooms import RoomFinder
from kubeplace.planning.board import Facts
from kubeplace.planning.planner import plan
from kubeplace.scheduling.snapshot import Snapshot
from tests.dra import (
    NIC,
    allocated,
    ask,
    claim,
    claiming,
    classes,
    device,
    devices_of,
    dra_node,
    mig_node,
    profile,
    resource_slice,
    using,
)
from tests.manifests import NVIDIA, node, pod
from tests.memory.api_server import DRA
from tests.memory.cluster import Cluster
from tests.memory.dra import place, stored_claim
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import moves_of
from tests.scheduling.test_gangs import gang

PLAIN = classes(extendedResourceName=NVIDIA)


def limit(cards):
    spec = {"namespaces": ["default"], "resources": [{"resourceClass": "PGPU", "limit": cards}]}
    return {
        "apiVersion": "kubeplace.io/v1alpha1",
        "kind": "PlacementQuota",
        "metadata": {"name": "q"},
        "spec": spec,
    }


async def running(*objects, pods=()):
    cluster = Cluster(*objects)
    extender = await cluster.extender()
    await cluster.operator()
    for name in pods:
        assert await place(cluster, extender, name) in cluster.nodes
    return cluster, extender


def consumers(cluster):
    """By its name, whether each consumer holds a card."""
    specs = (one["spec"] for one in cluster.api.objects["allocations"].values())
    return {spec["consumer"]["name"]: "PGPU" in str(spec["resources"]) for spec in specs}


NICS = [resource_slice("n", [device("nic-0"), device("nic-1")], NIC), node("n", mode=None)]


@pytest.mark.parametrize(
    ("machine", "low", "high", "victims"),
    [
        (dra_node("n"), [ask(), ask()], ask(), 1),
        (mig_node("n"), [profile("1g")] * 7, profile("3g"), 3),
        (NICS, [ask("nic"), ask("nic")], ask("nic"), 1),
    ],
    ids=["cards", "profiles", "network cards"],
)
@in_virtual_time
async def test_a_claim_preempts_the_fewest_pods_and_gets_their_devices(machine, low, high, victims):
    names = [f"low{number}" for number in range(len(low))]
    pods = [claiming(name, one) for name, one in zip(names, low, strict=True)]
    cluster, extender = await running(classes(), machine, pods, claiming("p", high, priority=9), pods=names)
    assert "Not enough free devices" in await place(cluster, extender, "p")
    await cluster.wait(5)
    assert len(cluster.api.evicted) == victims
    for name in cluster.api.evicted:
        cluster.api.remove("pods", name)
    await cluster.wait(2)
    assert await place(cluster, extender, "p") == "n"
    assert [devices_of(stored_claim(cluster, name)) for name in cluster.api.evicted] == [None] * victims


@in_virtual_time
async def test_room_is_held_for_a_claim_of_several_cards_as_they_come_free():
    small = [claiming(name) for name in ("a", "b", "late")]
    cluster, extender = await running(classes(), dra_node("n"), small, claiming("p", ask(count=2)), pods="ab")
    await place(cluster, extender, "p")
    await cluster.wait(700)
    assert cluster.rooms() == ["n"]
    cluster.api.remove("pods", "a")
    await cluster.wait(2)
    assert "held for a waiting workload" in await place(cluster, extender, "late")
    cluster.api.remove("pods", "b")
    await cluster.wait(2)
    assert await place(cluster, extender, "p") == "n"


@in_virtual_time
async def test_a_gang_that_shares_an_unallocated_claim_is_refused_by_name_and_gets_no_room():
    members = [using(name, "ours", **gang("g", 2)) for name in "ab"]
    cluster, extender = await running(classes(), dra_node("n"), claim("ours"), members)
    assert "Members of a gang cannot share the ResourceClaim ours" in await place(cluster, extender, "a")
    await cluster.wait(5)
    assert cluster.rooms() == []


@in_virtual_time
async def test_a_reservation_holds_cards_for_claims_where_no_pod_could_ask_by_name():
    cluster, extender = await running(classes(), dra_node("n"))
    spec = read_spec(ReservationSpec, {"resources": {NVIDIA: 2}, "selector": {}})
    room = RoomFinder(extender.mirror, cluster.nodes).find("default", "r", spec)
    assert room.cards == ["n.gpu-0", "n.gpu-1"]


@in_virtual_time
async def test_a_shared_claim_outlives_its_first_pod_and_counts_once():
    sharers = [using(name, "ours") for name in "ab"]
    objects = classes(), dra_node("n"), limit(1), claim("ours"), sharers, claiming("p")
    cluster, extender = await running(*objects, pods="ab")
    await cluster.wait(3)
    assert consumers(cluster) == {"ours": True, "a": False, "b": False}
    cluster.api.remove("pods", "a")
    await cluster.wait(3)
    assert [user["name"] for user in stored_claim(cluster, "ours")["status"]["reservedFor"]] == ["b"]
    assert "Over quota by 1 card" in await place(cluster, extender, "p")


@in_virtual_time
async def test_a_second_pod_waits_while_the_claim_that_it_shares_is_being_allocated():
    cluster, extender = await running(
        classes(), dra_node("n"), claim("ours"), using("a", "ours"), using("b", "ours")
    )
    await extender.filter("a")
    assert "is being allocated for another pod" in await place(cluster, extender, "b")
    await extender.bind("a", "n")
    await cluster.wait(1)
    assert "kubeplace.io/nudged" in cluster.api.pod("b")["metadata"]["annotations"]


@pytest.mark.parametrize("step", ["/resourceclaims", "/allocations", "/resourceclaims/.*/status", "/binding"])
@pytest.mark.parametrize("objects", [claiming("p"), [pod("p", {NVIDIA: 1})]], ids=["claim", "plain"])
@in_virtual_time
async def test_a_bind_that_dies_at_any_write_leaves_no_device_allocated_and_the_next_succeeds(step, objects):
    cluster, extender = await running(PLAIN, dra_node("n", 1), objects)

    def die(method, address, _):
        if method != "GET" and re.search(step, address):
            cluster.api.hooks.remove(die)
            raise asyncio.CancelledError

    cluster.api.hooks.append(die)
    with pytest.raises(asyncio.CancelledError):
        await place(cluster, extender, "p")
    await cluster.wait(35)
    assert not any(map(devices_of, cluster.api.objects["resourceclaims"].values()))
    assert not consumers(cluster)
    assert await place(cluster, extender, "p") == "n"
    assert list(map(devices_of, cluster.api.objects["resourceclaims"].values())) == [["n/gpu-0"]]


@in_virtual_time
async def test_a_claim_is_not_written_once_its_pods_allocation_has_been_released():
    cluster, extender = await running(classes(), dra_node("n", 1), claiming("p"))
    patch = cluster.api.patch

    async def slow(address, *rest):
        if address.endswith("/resourceclaims/p/status"):
            cluster.api.patch = patch
            cluster.api.remove("pods", "p")
            await cluster.wait(2)
            assert not consumers(cluster)
        return await patch(address, *rest)

    cluster.api.patch = slow
    with pytest.raises(BindError, match="is gone"):
        await place(cluster, extender, "p")
    assert devices_of(stored_claim(cluster, "p")) is None


@in_virtual_time
async def test_a_bind_yields_to_a_scheduler_that_wrote_its_claim_first():
    cluster, extender = await running(classes(), dra_node("n"), claiming("p"))

    def overtake(_, address, __):
        if address.endswith("/resourceclaims/p/status"):
            cluster.api.hooks.remove(overtake)
            cluster.add(allocated(claim("theirs"), "n", "gpu-0", users=["other"]))

    cluster.api.hooks.append(overtake)
    assert await place(cluster, extender, "p") == "n"
    assert devices_of(stored_claim(cluster, "p")) == ["n/gpu-1"]


@in_virtual_time
async def test_a_collision_that_comes_later_is_reported_on_both_claims():
    cluster, _ = await running(classes(), dra_node("n"), claiming("p"), pods="p")
    cluster.add(allocated(claim("beside"), "n", "gpu-1"), allocated(claim("theirs"), "n", "gpu-0"))
    await cluster.wait(1)
    events = [one for one in cluster.api.objects["events"].values() if one["reason"] == "DeviceCollision"]
    assert sorted(one["involvedObject"]["name"] for one in events) == ["p", "theirs"]
    assert events[0]["message"].startswith("gpu.nvidia.com/n/gpu-0: given out beyond what there is")


def warned_of_collisions(cluster):
    events = cluster.api.objects["events"].values()
    return sorted(one["involvedObject"]["name"] for one in events if one["reason"] == "DeviceCollision")


@pytest.mark.parametrize(
    ("partitions", "warned"),
    [
        ({"a": "3g-0", "twin": "3g-0", "beside": "3g-4"}, ["a", "twin"]),
        ({"a": "3g-0", "within": "1g-0", "beside": "1g-6"}, ["a", "within"]),
        ({"a": "3g-0", "beside": "3g-4"}, []),
    ],
)
@in_virtual_time
async def test_a_partition_beside_a_collision_is_not_warned(partitions, warned):
    cluster, _ = await running(classes(), mig_node("n"))
    cluster.add(*(allocated(claim(name), "n", f"gpu-0-mig-{one}") for name, one in partitions.items()))
    await cluster.wait(1)
    assert warned_of_collisions(cluster) == warned


@pytest.mark.parametrize(("is_first_gone", "warned"), [(True, []), (False, ["first", "second"])])
@in_virtual_time
async def test_a_list_after_a_broken_watch_reports_only_the_collisions_that_there_are(is_first_gone, warned):
    cluster, _ = await running(classes(), dra_node("n"), allocated(claim("first"), "n", "gpu-0"))
    if is_first_gone:
        cluster.api.remove("resourceclaims", "first")
    cluster.add(allocated(claim("second"), "n", "gpu-0"))
    cluster.api.compact()
    await cluster.wait(5)
    assert warned_of_collisions(cluster) == warned


@in_virtual_time
async def test_a_claim_that_is_allocated_where_its_pod_cannot_go_is_freed_unless_another_pod_has_it():
    claims = allocated(claim("p"), "a", "gpu-0"), allocated(claim("q"), "a", "gpu-1", users=["other"])
    cluster, extender = await running(
        classes(), dra_node("a"), dra_node("b"), *claims, using("p"), using("q")
    )
    for name in "pq":
        assert "is allocated already" in await place(cluster, extender, name, ["b"])
    await cluster.wait(12)
    assert await place(cluster, extender, "p", ["b"]) == "b"
    assert devices_of(stored_claim(cluster, "q")) == ["a/gpu-1"]


@in_virtual_time
async def test_devices_that_were_allocated_beforehand_do_not_get_a_pod_past_its_quota():
    beforehand = allocated(claim("p", ask(count=2)), "n", "gpu-0", "gpu-1")
    cluster, extender = await running(classes(), dra_node("n"), limit(1), beforehand, using("p"))
    assert "Over quota by 1 card" in await place(cluster, extender, "p")


@in_virtual_time
async def test_what_claims_hold_goes_on_counting_while_their_driver_restarts():
    published, machine = dra_node("n")
    theirs = allocated(claim("theirs"), "n", "gpu-1", users=["other"])
    objects = classes(), published, machine, theirs, claiming("p"), claiming("q")
    cluster, extender = await running(*objects, pods="p")
    await cluster.wait(2)
    cluster.api.remove("resourceslices", published["metadata"]["name"], "")
    await cluster.wait(2)
    assert consumers(cluster) == {"theirs": True, "p": True}
    cluster.api.add(published)
    assert "the most free is 0" in await place(cluster, extender, "q")


@in_virtual_time
async def test_a_plan_moves_a_pod_with_a_claim_to_make_room_for_another():
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "r", "uid": "r", "controller": True}]}
    pods = [using(name) for name in "xy"]
    objects = classes(), dra_node("a"), dra_node("b"), claim("x"), claim("y"), claiming("p", ask(count=2))
    cluster = Cluster(*objects, [one | {"metadata": one["metadata"] | owned} for one in pods])
    extender = await cluster.extender()
    for name, host in ("xa", "yb"):
        await place(cluster, extender, name, [host])
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        cluster.api.change("pods", cluster.api.pod(name), {"status": ready})
    world = Snapshot([item for items in cluster.api.objects.values() for item in items.values()])
    result = plan(world, read_spec(AuditSpec, {"goal": "defragment"}), Facts())
    assert moves_of(result) == [("x", "b"), ("p", "a")]


@in_virtual_time
async def test_a_bind_does_not_wait_for_a_claim_that_was_deleted_right_after_its_write():
    cluster, extender = await running(classes(), dra_node("n"), claiming("p"))
    patch, began = cluster.api.patch, cluster.clock.monotonic()

    async def overtaken(address, *rest):
        stored = await patch(address, *rest)
        if address.endswith("/resourceclaims/p/status"):
            cluster.api.remove("resourceclaims", "p")
            cluster.api.remove("pods", "p")
            await cluster.wait()
        return stored

    cluster.api.patch = overtaken
    with pytest.raises(BindError):
        await place(cluster, extender, "p")
    assert cluster.clock.monotonic() - began < 2


@in_virtual_time
async def test_a_shared_claim_is_freed_with_its_last_pod():
    cluster, _ = await running(
        classes(), dra_node("n"), claim("ours"), using("a", "ours"), using("b", "ours"), pods="ab"
    )
    for name in "ab":
        await cluster.wait(3)
        cluster.api.remove("pods", name)
    await cluster.wait(3)
    assert (devices_of(stored_claim(cluster, "ours")), consumers(cluster)) == (None, {})


@in_virtual_time
async def test_a_spot_pods_claim_is_not_shared():
    sharers = [using(name, "ours", annotations={"kubeplace.io/supply": "spot"}) for name in "ab"]
    cluster, extender = await running(classes(), dra_node("n"), claim("ours"), sharers, pods="a")
    assert "cannot be shared while a spot pod has it" in await place(cluster, extender, "b")


@in_virtual_time
async def test_a_claim_that_is_used_again_before_the_last_allocation_goes_counts_once():
    cluster = Cluster(classes(), dra_node("n"), claim("ours"), using("a", "ours"), using("b", "ours"))
    extender = await cluster.extender()
    await place(cluster, extender, "a")
    cluster.api.remove("pods", "a")
    cluster.api.change("resourceclaims", stored_claim(cluster, "ours"), {"status": None})
    await place(cluster, extender, "b")
    await cluster.operator()
    await cluster.wait(5)
    assert consumers(cluster) == {"b": True}


@in_virtual_time
async def test_a_pod_is_nudged_when_the_pod_that_was_to_allocate_its_claim_has_gone():
    cluster, extender = await running(
        classes(), dra_node("n"), claim("ours"), using("a", "ours"), using("b", "ours")
    )
    await extender.filter("a")
    await place(cluster, extender, "b")
    cluster.api.remove("pods", "a")
    await cluster.wait(30)
    assert "kubeplace.io/nudged" in cluster.api.pod("b")["metadata"]["annotations"]


@pytest.mark.parametrize("order", ["ab", "ba"])
@in_virtual_time
async def test_each_node_is_held_to_the_quota_by_the_alternative_that_it_would_serve(order):
    either = [ask(count=2, name="two"), ask(name="one")]
    theirs = allocated(claim("theirs"), "b", "gpu-0", users=["other"])
    theirs["metadata"]["namespace"] = "other"
    machines = [dra_node(name) for name in order]
    cluster, extender = await running(classes(), machines, limit(1), theirs, claiming("p", either))
    assert await place(cluster, extender, "p") == "b"


@in_virtual_time
async def test_no_pod_starts_without_its_devices_while_the_api_server_does_not_say_whether_it_has_dra():
    cluster = Cluster(classes(), dra_node("n"), claiming("p"))

    def fail(_, address, __):
        if address == "/apis/resource.k8s.io":
            raise ClusterError(503, "starting")

    cluster.api.hooks.append(fail)
    extender = await cluster.extender()
    assert await place(cluster, extender, "p") not in cluster.nodes
    cluster.api.hooks.remove(fail)
    await cluster.wait(15)
    assert await place(cluster, extender, "p") == "n"


@in_virtual_time
async def test_kueues_admission_does_not_get_a_claim_past_the_quota():
    marks = {"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": "w"}}
    pods = [claiming(name, **marks) for name in "ab"]
    cluster, extender = await running(classes(), dra_node("n"), limit(1), pods)
    pod_set = {"name": "main", "count": 2, "template": pod()}
    admitted = {"conditions": [{"type": "Admitted", "status": "True"}]}
    extender.mirror.set_kueue(installed=True)
    extender.mirror.set_workload(
        "default/w", {"metadata": {"name": "w"}, "spec": {"podSets": [pod_set]}, "status": admitted}
    )
    assert await place(cluster, extender, "a") == "n"
    assert "Over quota" in await place(cluster, extender, "b")


@in_virtual_time
async def test_a_drain_names_the_pods_of_a_shared_claim_and_not_the_claim():
    sharers = [using(name, "ours") for name in "xy"]
    cluster, _ = await running(classes(), dra_node("a"), claim("ours"), sharers, pods="xy")
    await cluster.wait(3)
    kinds = ("nodes", "pods", "allocations", "resourceproviders", "inventories", *DRA)
    world = Snapshot([item for kind in kinds for item in cluster.api.objects[kind].values()])
    result = plan(world, read_spec(AuditSpec, {"goal": "drain", "providers": ["a"]}), Facts())
    assert sorted(one["subject"] for one in result["findings"]) == ["pod/default/x", "pod/default/y"]
