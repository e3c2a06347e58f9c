"""No answer to a viewer of one namespace has a name of another tenant's."""

import json
import random

import pytest

from kubeplace.advisor import wording
from kubeplace.advisor.explain import pending, standing
from kubeplace.advisor.explain_workload import of_pods
from kubeplace.advisor.fit import fit_all
from kubeplace.advisor.forecast import forecast
from kubeplace.advisor.gangs import GangAnswers
from kubeplace.advisor.kueue_admission import why_suspended
from kubeplace.advisor.slips import our_scheduler
from kubeplace.advisor.supposed import SupposedWorkload
from kubeplace.advisor.waiting_list import WaitingList
from kubeplace.api.names import ANOTHER_TENANT
from kubeplace.scheduling.snapshot import Snapshot
from tests.advisor import tenants
from tests.advisor.holds import NOW
from tests.advisor.tenants import MARKER, POD, SCENARIOS, VIEWER, own, quotas, theirs
from tests.manifests import GPU, MILLI, node, pod
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import SPOT, gang
from tests.scheduling.test_trust import KUEUE, workload

# What the viewer reads in place of the names.
SAID = {
    "full_node": "wait for ml/a and 2 pods of another tenant to end",
    "held_room": "Room is held for it on n, once ml/a and 2 pods of another tenant have ended",
    "nomination": "Room is held for it on n, once a pod of another tenant has ended",
    "held_gang": "Its room is on m, n, once 2 pods of another tenant have ended",
    "room_held_for_the_other": "3 cards on m are held for a waiting workload",
    "disruption_budget": "It would preempt 2 pods of another tenant, but a PodDisruptionBudget does not",
    "displacer": "It may not preempt a pod of another tenant, to which",
    "out_of_turn": "Waiting its turn: a pod of another tenant comes first, because it has a higher priority",
    "resource_claims": "wait for 2 pods of another tenant to end",
    "their_reservation": "wait for a pod of another tenant to end",
    "lodger_in_its_reservation": "Reservation room holds room for it on n, once a pod of another tenant has",
    "aggregate": "kept for other namespaces",
    "scheduler_name": "schedulerName: kubeplace",
}


def world_of(objects, viewer=VIEWER):
    world = Snapshot(objects, strict=True, viewer=viewer)
    assert world.problems == []
    return world


def the_pod(world):
    return world.pods[f"{VIEWER}/{POD}"]


def explained(world, starts=None):
    """Return the answers for the pod and for its workload, as JSON and as text."""
    gangs, starts = GangAnswers(world), starts or {}
    found = (
        pending(world, the_pod(world), starts, gangs),
        of_pods(world, "job/j", [the_pod(world)], starts, gangs),
    )
    lines = (line for one in found for wide in (False, True) for line in wording.explained(one, wide=wide))
    return "\n".join((json.dumps(found), *lines))


def all_answers(objects):
    """Return what `explain`, `queue` and `fit` tell the viewer."""
    world = world_of(objects)
    starts = forecast(world, NOW)
    rows = WaitingList(world, starts).rows()
    again = the_pod(world) | {"status": {}}
    again["metadata"] = again["metadata"] | {"name": "again", "uid": "again"}
    fit = fit_all(world_of(objects), (), [SupposedWorkload(again, VIEWER)])
    texts = *wording.queue(rows), *wording.fit(fit, wide=True)
    return "\n".join((explained(world, starts), json.dumps([rows, fit]), *texts))


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_viewer_reads_no_name_that_an_administrator_does(name):
    assert MARKER in explained(world_of(SCENARIOS[name](), ""))
    said = all_answers(SCENARIOS[name]())
    assert MARKER not in said
    assert SAID[name] in said


@pytest.mark.parametrize("name", SCENARIOS)
def test_one_snapshot_answers_viewers_in_turn(name):
    world = world_of(SCENARIOS[name](), "")
    queue, answers = WaitingList(world, {}), []
    for world.viewer in ("", VIEWER, ""):
        answers.append(explained(world) + json.dumps(queue.rows()))
    assert [MARKER in one for one in answers] == [True, False, True]


@pytest.mark.parametrize("seed", range(10))
def test_no_name_leaks_from_a_random_full_cluster(seed):
    rng, hosts = random.Random(seed), ["m", "n", "o"]
    objects = [*(node(host, 2) for host in hosts), *quotas(guarantee=rng.randint(0, 4))]
    for host in hosts:
        terms = rng.choice([{}, {"annotations": SPOT}, gang("secret-gang", 3), {"priority": 5}])
        objects += theirs(*running(f"secret-{host}", host, 0, **terms))
        objects += (
            own(*running(host, host, 1)) if rng.random() < 0.5 else theirs(*running(f"secret{host}", host, 1))
        )
    asks = {GPU: 1}, {GPU: 2}, {MILLI: 500}
    objects += theirs(*(waiting(f"secret-{number}", rng.choice(asks)) for number in range(3)))
    objects += own(waiting(POD, rng.choice(asks), priority=rng.choice([0, 9])))
    assert MARKER in json.dumps(WaitingList(world_of(objects, ""), {}).rows())
    assert MARKER not in all_answers(objects)


def test_a_list_has_an_entry_for_each_hidden_pod_after_the_viewers_own():
    # The other namespace would sort first.
    objects = json.loads(json.dumps(tenants.held_room()).replace(tenants.OTHER, "a-lab"))
    world, expected = world_of(objects), ["ml/a", ANOTHER_TENANT, ANOTHER_TENANT]
    assert pending(world, the_pod(world))["heldRoom"]["waitsFor"] == expected
    world = world_of(objects[:-1])
    assert [one["waitFor"] for one in pending(world, the_pod(world))["advice"]] == [expected]


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ([], ""),
        (["a", "b"], "a, b"),
        (["a", "b", "c"], "a, b and 1 more"),
        ([ANOTHER_TENANT], "a pod of another tenant"),
        (["a", "b", "c", ANOTHER_TENANT, ANOTHER_TENANT], "a, b, 1 more and 2 pods of another tenant"),
    ],
)
def test_a_sentence_counts_the_hidden_pods(names, text):
    assert wording.some(names, 2) == text


def test_a_tenant_that_an_earlier_release_named_is_not_repeated_in_the_standing():
    world = world_of(tenants.out_of_turn("secret-team"))
    assert standing(world, the_pod(world)) == [SAID["out_of_turn"]]


def test_a_viewer_is_advised_the_installations_scheduler_or_one_that_it_uses():
    world = world_of(tenants.scheduler_name())
    world.scheduler = "gpus"
    assert our_scheduler(world) == "gpus"
    placed = own(*running("a", "n", 1, schedulerName="kubeplace-with-a-long-cell"))
    assert our_scheduler(world_of([*tenants.scheduler_name(), *placed])) == "kubeplace-with-a-long-cell"


def test_kueues_reason_is_not_taken_from_another_namespace():
    job = {"kind": "Job", "metadata": {"name": "j", "uid": "j", "namespace": VIEWER}}
    waits = workload("w", {GPU: 1}, admitted=False, owner={"kind": "Job", "name": "j", "uid": "j"})
    waits["status"]["conditions"] = [{"type": "QuotaReserved", "status": "False", "message": MARKER}]
    assert MARKER in why_suspended(Snapshot([KUEUE, *own(waits)]), job)
    assert why_suspended(Snapshot([KUEUE, *theirs(waits)]), job) == ""


def test_a_window_of_the_queue_keeps_its_positions():
    world = Snapshot([node("n", 1), *(pod(name, {GPU: 2}) for name in "abcd")])
    rows = WaitingList(world, {}).rows(window=slice(1, 3))
    assert [(row["position"], row["name"]) for row in rows] == [(2, "b"), (3, "c")]
