import json
from datetime import UTC, datetime

from kubeplace.advisor.waiting_list import WaitingList
from kubeplace.scheduling.snapshot import Snapshot
from tests.cli.test_questions import run
from tests.controllers import leaderworkerset
from tests.controllers.samples import SMALL, WORKER
from tests.manifests import GPU, MEMORY, SPECS, node, resource
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import gang, of

FLEET = [
    node("a", 2, memory=16384),
    resource("PlacementQuota", "research", namespaces=["vision"]),
    *running("busy", "a", 0, 1, annotations={"kubeplace.io/run-time": "1h"}),
    waiting("by-memory", {MEMORY: "4Gi"}),
    *(of("vision", waiting(name, {GPU: 1}, priority=9, **gang("train", 2))) for name in "xy"),
    waiting("gated", {GPU: 1}, schedulingGates=[{"name": "later"}]),
    waiting("foreign", {"cpu": 999}, schedulerName="default-scheduler"),
]


def test_the_queue_lists_workloads_in_order_with_their_cards_and_starts():
    first, second = json.loads(run(FLEET, "queue", "-o", "json"))["workloads"]
    columns = "position", "namespace", "name", "tenant", "pods", "cards"
    assert [first[key] for key in columns] == [1, "vision", "train", "research", 2, 2]
    assert [second[key] for key in columns] == [2, "default", "by-memory", "default", 1, 0.25]
    assert first["reason"].startswith("There is no room for its whole gang train")
    assert 3500 < (datetime.fromisoformat(first["startsBy"]) - datetime.now(UTC)).total_seconds() <= 3600
    # The gang declares no run time, so nobody knows when it will make way.
    assert second["startsBy"] is None


def test_a_namespace_and_explain_give_the_position_in_the_whole_queue():
    _, row = run(FLEET, "queue", "-n", "default").splitlines()
    assert row.split()[:7] == ["2", "default", "by-memory", "default", "1", "0.25", "-"]
    assert "It is number 1 of 2 in the queue, for research." in run(
        FLEET, "explain", "gang/train", "-n", "vision"
    )


def test_members_to_come_count_and_an_unreadable_pod_stops_no_other():
    serve = leaderworkerset.owner("serve", WORKER, 3, leader=SMALL, leader_ready=True)
    unreadable = waiting("bad", {GPU: 1}, annotations={SPECS: "resources:VCPU: many"})
    world = Snapshot([node("a", 8), serve, *leaderworkerset.waves(serve)[0].pods, unreadable])
    assert [(row["pods"], row["cards"]) for row in WaitingList(world, {}).rows()] == [(1, None), (1, 16)]
