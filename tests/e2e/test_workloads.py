"""Other projects' workloads under the real scheduler. Stand-ins play their controllers, but not the Job's."""

from contextlib import ExitStack

import pytest
import yaml

from tests.controllers import jobset, kai, leaderworkerset, mpijob, pytorchjob, raycluster, volcano
from tests.controllers.controller import Controller
from tests.controllers.samples import RACK, SAMPLES, TF_JOB, WORKER
from tests.controllers.waves import template
from tests.e2e.cluster import Cluster, Existing, until
from tests.e2e.definitions import foreign_kind
from tests.e2e.test_policy import EXAMPLES
from tests.e2e.test_sharing import fill, member, names
from tests.manifests import NVIDIA, node, pod

SIZE = "kubeplace.io/gang-size"
# What each kind's CRD and webhook fill in. A list of one stands for each item.
DEFAULTS = {
    "jobset": {
        "spec": {
            "startupPolicy": {"startupPolicyOrder": "AnyOrder"},
            "replicatedJobs": [
                {
                    "template": {
                        "metadata": {},
                        "spec": {
                            "completionMode": "Indexed",
                            "template": {"spec": {"restartPolicy": "OnFailure"}},
                        },
                    }
                }
            ],
        },
        "status": {"restarts": 0},
    },
    "leaderworkerset": {"spec": {"startupPolicy": "LeaderCreated", "networkConfig": {}}},
    "pytorchjob": {},
    "mpijob": {"spec": {"runLauncherAsWorker": False}},
    "raycluster": {
        "spec": {"workerGroupSpecs": [{"minReplicas": 0, "maxReplicas": 2**31 - 1, "numOfHosts": 1}]}
    },
}


@pytest.fixture(scope="module", autouse=True)
def _served(site):
    """Volcano's and the declared kind are left to the tests that install them late."""
    cluster = Cluster(site, "default")
    with ExitStack() as kinds:
        for kind in (jobset, leaderworkerset, pytorchjob, mpijob, raycluster, kai):
            kinds.enter_context(foreign_kind(cluster, *kind.API.split("/"), kind.KIND))
        yield


def defaulted(value, defaults):
    if isinstance(defaults, list):
        return [defaulted(item, defaults[0]) for item in value]
    if not isinstance(defaults, dict):
        return value
    return value | {key: defaulted(value.get(key, default), default) for key, default in defaults.items()}


def example(name):
    return defaulted(yaml.safe_load((EXAMPLES / "workloads" / f"{name}.yaml").read_text()), DEFAULTS[name])


def add_nodes(cluster, *numbers):
    """Two nodes are a rack."""
    cluster.add_nodes(*(node(f"n{number}", 8, labels={RACK: f"r{number // 2}"}) for number in numbers))


def heard(cluster, count):
    """Wait until so many pods have been tried, and the operator has heard a gang that came after them."""
    until(lambda: sum(map(len, cluster.decided())) == count)
    fill(cluster, member("last", 0, 1, {"cpu": "1m"}))
    cluster.delete("pods", "last-0", gracePeriodSeconds=0)


def all_wait(cluster, count):
    """Check that none of so many pods is bound, and that no room is held for them."""
    heard(cluster, count)
    until(lambda: not cluster.list("allocations"))
    assert names(cluster) == []


def play(cluster, controllers, count):
    """Let the controllers act until so many pods are bound."""

    def bound():
        for controller in controllers:
            controller.sync()
        return len(names(cluster)) == count

    until(bound)
    # No room stays held, and no card is given twice.
    until(lambda: len(cluster.list("allocations")) == count)
    assert set(cluster.pods_by_card().values()) == {1}


def test_no_example_starts_in_part_and_all_start_once_there_is_room(cluster):
    add_nodes(cluster, 0)
    controllers = [Controller(cluster, example(name)) for name in DEFAULTS]
    controllers.append(Controller(cluster, jobset.of_train_job("finetune", WORKER, 2)))
    for controller in controllers:
        controller.sync()
    cluster.kubectl("create", "-f", EXAMPLES / "workloads" / "kai.yaml")
    all_wait(cluster, 21)
    add_nodes(cluster, *range(1, 20))
    # The MPIJob's launcher has come too.
    play(cluster, controllers, 22)


def test_no_leader_starts_without_room_for_its_workers(cluster):
    add_nodes(cluster, *range(5))
    controller = Controller(cluster, leaderworkerset.owner("s", WORKER, 3, groups=3, leader_ready=True))
    controller.sync()
    until(lambda: names(cluster))
    heard(cluster, 3)
    (leader,) = names(cluster)
    # Two nodes are free, and two are held.
    cluster.create(*(pod(f"other-{number}", {NVIDIA: 8}) for number in range(3)))
    heard(cluster, 6)
    assert len(names(cluster)) == 3
    play(cluster, [controller], 5)
    assert [name for name in names(cluster) if name.startswith("s-")] == [
        leader,
        f"{leader}-1",
        f"{leader}-2",
    ]


def test_the_first_of_jobs_in_order_waits_for_room_for_the_others(cluster):
    add_nodes(cluster, *range(3))
    controller = Controller(cluster, SAMPLES["jobset-in-order"].owner)
    assert len(controller.sync()) == 1
    all_wait(cluster, 1)
    add_nodes(cluster, 3)
    play(cluster, [controller], 5)


@pytest.mark.parametrize("name", ["jobset-exclusive", "lws-exclusive"])
def test_pods_that_follow_a_leader_into_its_rack_find_room_there(cluster, name):
    # Racks 0 and 3 have one node each.
    add_nodes(cluster, *range(1, 7))
    play(cluster, [Controller(cluster, SAMPLES[name].owner)], 4)
    assert sorted(one["spec"]["nodeName"] for one in cluster.list("pods")) == ["n2", "n3", "n4", "n5"]


def test_an_annotation_sets_the_size_or_opts_out_and_a_plain_job_is_no_gang(cluster):
    add_nodes(cluster, 0)
    one, three = template({NVIDIA: "1"}), template({NVIDIA: "3"}, restartPolicy="Never")
    Controller(cluster, pytorchjob.owner("pair", one, 2, annotations={SIZE: "3"})).sync()
    Controller(cluster, pytorchjob.owner("loose", template({NVIDIA: "5"}), 2, annotations={SIZE: "1"})).sync()
    play(cluster, [], 1)
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "plain"}}
    cluster.create(job | {"spec": {"parallelism": 2, "template": three}})
    heard(cluster, 6)
    assert [name.split("-")[0] for name in names(cluster)] == ["loose", "plain"]


def test_a_declared_kind_that_is_installed_late_is_a_gang_also_to_the_command_line(cluster):
    if isinstance(cluster.site, Existing):
        pytest.skip("only the sandbox has the kind declared")
    add_nodes(cluster, 0)
    labels = TF_JOB["matchLabels"] | {TF_JOB["ownerLabel"]: "tf", TF_JOB["roleLabel"]: "worker"}
    specs = {"tfReplicaSpecs": {"Worker": {"replicas": 2, "template": WORKER}}}
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"name": "tf"}, "spec": specs}
    with foreign_kind(cluster, "kubeflow.org", "v1", "TFJob"):
        cluster.kubectl("create", "-f", "-", stdin=owner)
        cluster.create(*(pod(f"tf-{number}", {NVIDIA: 8}, labels=labels) for number in range(2)))
        all_wait(cluster, 2)
        assert "tfjob/tf" in cluster.kubeplace("explain", "tf-0", "-n", cluster.namespace).stdout
        add_nodes(cluster, 1)
        play(cluster, [], 2)


def test_the_case_of_volcanos_pod_group(cluster, test_data):
    objects = list(yaml.safe_load_all((test_data / "cases" / "volcano-pod-group.yaml").read_text()))
    cluster.add_nodes(*(one for one in objects if one["kind"] == "Node"))
    rest = {"apiVersion": "v1", "kind": "List", "items": [one for one in objects if one["kind"] != "Node"]}
    with foreign_kind(cluster, *volcano.API.split("/"), volcano.KIND):
        cluster.kubectl("create", "-f", "-", stdin=rest)
        all_wait(cluster, 3)
        add_nodes(cluster, 0)
        play(cluster, [], 3)
