"""Nobody is evicted for a pod that kube-scheduler would then keep off the node."""

import pytest

from tests.manifests import GPU, node
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import gang, victims

HOST = "kubernetes.io/hostname"


def host(name, cards, **more):
    return node(name, cards, labels={HOST: name}, **more)


def near(app, kind="podAffinity"):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def away_from(app):
    return near(app, "podAntiAffinity")


def urgent(name="p", cards=1, **more):
    return waiting(name, {GPU: cards}, priority=5, **{"labels": {"app": "p"}} | more)


def test_a_running_pods_anti_affinity_keeps_the_preemptor_off():
    guard = running("guard", "a", priority=9, **away_from("p"))
    assert victims([host("a", 1), running("v", "a", 0), guard, urgent()]) is None


@pytest.mark.parametrize(("cards", "expected"), [(1, ["guard", "v"]), (2, ["guard"])])
def test_a_lesser_pod_that_repels_the_preemptor_is_evicted(cards, expected):
    guard = running("guard", "a", **away_from("p"))
    assert victims([host("a", cards), running("v", "a", 0), guard, urgent()]) == expected


def test_the_nodes_count_of_pods_must_allow_the_preemptor_too():
    full = host("a", 1, resources={"pods": "2"})
    fixtures = [running(name, "a", priority=9) for name in "xy"]
    assert victims([full, running("v", "a", 0), *fixtures, urgent()]) is None
    assert victims([full, running("v", "a", 0), fixtures[0], urgent()]) == ["v"]
    assert victims([full, running("small", "a"), fixtures[0], urgent()]) == ["small"]


def test_the_pod_that_the_preemptors_affinity_needs_is_never_the_victim():
    anchor, preemptor = running("anchor", "a", 0, labels={"app": "db"}), urgent(**near("db"))
    assert victims([host("a", 1), anchor, preemptor]) is None
    assert victims([host("a", 2), anchor, running("v", "a", 1, priority=4), preemptor]) == ["v"]


def test_the_minimiser_keeps_that_pod_too():
    anchor = running("anchor", "a", labels={"app": "db"})
    guard = running("guard", "a", **away_from("p"))
    assert victims([host("a", 1), anchor, guard, urgent(**near("db"))]) == ["guard"]


def test_a_victim_that_repels_a_member_is_not_spared():
    members = [urgent(name, **gang("g", 2)) for name in "pq"]
    for member in members:
        member["metadata"]["labels"]["app"] = "p"
    assert victims([host("a", 2), running("guard", "a", **away_from("p")), *members]) == ["guard"]
