"""`fit` and the forecast place a gang whole or not at all. Nodes have 8 cards."""

from datetime import UTC, datetime, timedelta

import pytest

from kubeplace.advisor import wording
from kubeplace.advisor.fit import what_if
from kubeplace.advisor.forecast import forecast
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.snapshot import Snapshot
from tests.controllers import jobset, leaderworkerset, volcano
from tests.controllers.samples import SAMPLES, WORKER
from tests.controllers.waves import COMPLETE
from tests.manifests import GPU, node, pod, room
from tests.planning.clusters import running
from tests.scheduling.test_gang_reasons import IN_A_RACK, gang, marks, racks

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def job(name, pods, size=None, wishes=None, limits=None, **template):
    metadata = {"name": name, "annotations": {"kubeplace.io/gang-size": str(size or pods)} | (wishes or {})}
    spec = {"parallelism": pods, "template": pod(limits=limits or {GPU: 8}, **template)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def flat(*objects):
    return [item for one in objects for item in (one if isinstance(one, list) else [one])]


def fit(cluster, *given, without=()):
    return what_if(cluster, list(given), "default", without, (), "")


def said(answer):
    return "\n".join(wording.fit(answer, wide=False))


def test_a_misspelt_level_and_a_rack_that_is_too_small_are_told_with_numbers():
    typo = job("typo", 2, wishes={"kubeplace.io/gang-topology": "rakc"}, limits={GPU: 1})
    answer = fit(racks(r0=1, r1=1), typo, job("onerack", 2, wishes=IN_A_RACK))
    assert (answer["fits"], [one["fit"] for one in answer["workloads"]]) == (False, [0, 0])
    assert "no node has the label rakc" in said(answer)
    assert "no rack has 2 free nodes; the best, r0, has 1" in said(answer)


def test_a_gang_takes_one_rack_and_room_is_counted_in_whole_gangs():
    (found,) = fit(racks(r1=1, r2=3, r3=2), job("j", 2, wishes=IN_A_RACK))["workloads"]
    assert sorted(place["node"] for place in found["placements"]) == ["r3-0", "r3-1"]
    assert (found["roomFor"], found["gangs"][0]["state"]) == (4, "Fits")


def test_a_gang_that_does_not_fit_takes_nothing_from_the_next_workload():
    answer = fit(racks(r1=2), job("large", 3), job("small", 2))
    assert [one["fit"] for one in answer["workloads"]] == [0, 2]


def test_members_above_the_minimum_fit_as_far_as_there_is_room():
    assert fit(racks(r1=3), job("j", 5, size=2))["workloads"][0]["fit"] == 3


def test_a_member_that_fits_nowhere_gets_its_funnel_and_advice():
    (found,) = fit(racks(r1=2), job("j", 2, limits={GPU: 9}))["workloads"]
    assert (found["gangs"][0]["rule"], found["funnel"][-1]["left"]) == ("NoNode", 0)
    assert "8 instead of 9" in found["advice"][0]["text"]


def test_the_pods_of_several_objects_can_be_one_gang():
    pods = [pod(f"p{number}", {GPU: 8}, **marks(3)) for number in range(3)]
    assert [one["fit"] for one in fit(racks(r1=3), *pods)["workloads"]] == [1, 1, 1]
    assert [one["fit"] for one in fit(racks(r1=2), *pods)["workloads"]] == [0, 0, 0]
    assert "Waiting for 1 more of its gang g" in said(fit(racks(r1=3), *pods[:2]))


def test_a_gang_starts_beside_its_older_version():
    older = [running(f"o{n}", f"r1-{n}", *range(8), **marks(2, IN_A_RACK)) for n in range(2)]
    newer = job("j", 2, **marks(2, IN_A_RACK))
    assert fit(flat(racks(r1=2, r2=2), *older), newer)["fits"]
    assert fit(flat(racks(r1=3), *older), newer)["workloads"][0]["fit"] == 0


def test_a_member_that_loses_its_node_must_return_to_its_rack():
    members = [running(f"m{n}", f"r1-{n}", *range(8), **marks(2, IN_A_RACK)) for n in range(2)]
    assert fit(flat(racks(r1=2, r2=2), *members), without=["r1-0"])["displacedWithoutRoom"] == ["default/m0"]
    assert fit(flat(racks(r1=3), *members), without=["r1-0"])["fits"]


def test_a_gang_takes_the_rooms_of_its_reservation():
    rooms = [room(f"r{card}", "a", card, selector={"matchLabels": {"app": "x"}}) for card in range(2)]
    assert fit([node("a", 2), *rooms], job("j", 2, limits={GPU: 1}, labels={"app": "x"}))["fits"]
    assert not fit([node("a", 2), *rooms], job("j", 2, limits={GPU: 1}))["fits"]


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if not sample.options])
def test_an_owner_fits_with_all_its_pods_or_names_what_lacks(name):
    assert fit(racks(r1=3, r2=3), SAMPLES[name].owner)["fits"]
    small = fit(racks(r1=1), SAMPLES[name].owner)
    assert not small["fits"]
    assert "free nodes" in said(small)


def test_stages_that_follow_each_other_share_their_room():
    first, second = (
        jobset.replicated("a", WORKER, 2),
        jobset.replicated("b", WORKER, 2, after={"a": COMPLETE}),
    )
    assert fit(racks(r1=2), jobset.owner("x", first, second))["fits"]


def test_a_pod_group_in_the_files_gives_the_size():
    workers = job("j", 3, annotations={"scheduling.k8s.io/group-name": "g"})
    workers["metadata"].pop("annotations")
    assert fit(racks(r1=2), volcano.owner("g", 3), workers)["workloads"][0]["fit"] == 0
    with pytest.raises(InputError, match="no owner with pod templates"):
        fit(racks(r1=2), volcano.owner("g", 3))


def test_a_size_that_is_no_text_is_bad_input():
    with pytest.raises(InputError, match="must be in quotes"):
        fit(racks(r1=2), job("j", 2, wishes={"kubeplace.io/gang-size": 2}))


def test_a_preferred_level_that_no_node_has_is_named():
    answer = fit(racks(r1=2), job("j", 2, wishes={"kubeplace.io/gang-topology-preferred": "blok"}))
    assert answer["fits"]
    assert "ignored: no node has the label blok; the nearest is block" in said(answer)


def ending(name, node_name, hours):
    return running(name, node_name, 0, annotations={"kubeplace.io/run-time": f"{hours}h"})


def test_a_gang_is_forecast_to_start_when_one_rack_is_free():
    world = Snapshot(
        flat(racks(r1=2, r2=2), ending("x", "r1-0", 2), ending("y", "r2-0", 3), gang(2, IN_A_RACK))
    )
    assert set(forecast(world, NOW).values()) == {NOW + timedelta(hours=2)}


def test_a_leader_is_forecast_to_start_when_there_is_room_for_its_workers():
    owner = leaderworkerset.owner("serve", WORKER, 2, leader_ready=True)
    (leader,) = leaderworkerset.waves(owner)[0].pods
    world = Snapshot(flat(racks(r1=2), ending("x", "r1-0", 2), owner, leader))
    assert set(forecast(world, NOW).values()) == {NOW + timedelta(hours=2)}
