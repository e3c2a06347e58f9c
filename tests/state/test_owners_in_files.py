"""Owners that are given as manifests, with their pods or without."""

from pathlib import Path

import pytest

from kubeplace.placement.errors import InputError
from kubeplace.state.manifests import load, parse_manifests
from kubeplace.workload.owners.expansion import pods_of_owner
from kubeplace.workload.owners.kinds import kind_of
from tests.controllers import leaderworkerset, volcano
from tests.controllers.controller import kind_of as controller_of
from tests.controllers.samples import SAMPLES, WORKER

EXAMPLES = Path(__file__).parents[2] / "examples" / "workloads"


def gangs(*objects):
    """Return the size that each gang needs, and how many members it has."""
    mirror, problems = load(objects)
    assert problems == []
    members = (list(mirror.roster.members(name)) for name in mirror.roster.gangs())
    return sorted((mirror.roster.gang_of(mirror.pods[keys[0]]).size, len(keys)) for keys in members)


def expanded(owner):
    return [pod for pods in pods_of_owner(kind_of(owner), owner) for pod in pods]


@pytest.mark.parametrize("name", [name for name in SAMPLES if not SAMPLES[name].options])
def test_an_owner_alone_stands_for_the_gangs_that_its_controller_makes(name):
    owner = SAMPLES[name].owner
    created = [pod for wave in controller_of(owner).waves(owner) for pod in wave.pods]
    assert len(expanded(owner)) == len(created)
    assert gangs(owner, *expanded(owner)) == gangs(owner, *created) != []


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("jobset", [4]), ("leaderworkerset", [2, 2]), ("mpijob", [3]), ("pytorchjob", [3]), ("raycluster", [3])],
)
def test_the_examples_are_gangs(name, sizes):
    (owner,) = parse_manifests((EXAMPLES / f"{name}.yaml").read_text())
    assert gangs(owner, *expanded(owner)) == [(size, size) for size in sizes]


@pytest.mark.parametrize("name", ["volcano", "kai", "kubernetes-podgroup"])
def test_a_pod_group_has_no_pods_of_its_own_and_sizes_those_that_name_it(name):
    group, job = parse_manifests((EXAMPLES / f"{name}.yaml").read_text())
    template = job["spec"]["template"]
    pod = {"kind": "Pod", "metadata": template.get("metadata", {}) | {"name": "p"}, "spec": template["spec"]}
    assert (expanded(group), gangs(group, pod), gangs(pod)) == ([], [(3, 1)], [])


def test_an_unreadable_owner_is_a_problem_in_a_file_but_not_in_a_cluster():
    owner = volcano.owner("g", "three")
    (problem,) = load([owner])[1]
    assert problem == "podgroup.scheduling.volcano.sh default/g: spec.minMember must be a whole number"
    assert load([owner], strict=False)[1] == []


def test_an_owner_of_too_many_pods_is_not_expanded():
    with pytest.raises(InputError, match="above the limit of 10000"):
        expanded(leaderworkerset.owner("s", WORKER, 4096, groups=10**9))
