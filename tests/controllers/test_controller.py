"""The stand-in controllers create pods in the order that the real ones do."""

from types import SimpleNamespace

import pytest

from tests.controllers import jobset, leaderworkerset
from tests.controllers.controller import Controller
from tests.controllers.samples import RACK, SAMPLES, SMALL, WORKER
from tests.controllers.waves import BOUND, COMPLETE, READY
from tests.manifests import node
from tests.memory.api_server import MemoryClient

# How many pods appear at first, and then each time that all the earlier ones have reached a state.
ORDERS = {
    "jobset": [5],
    "jobset-in-order": [1, (READY, 4)],
    "jobset-after-ready": [1, (READY, 3)],
    "jobset-after-complete": [1, (COMPLETE, 3)],
    "jobset-exclusive": [2, (BOUND, 2)],
    "jobset-restarted": [4],
    "trainjob": [3],
    "trainjob-initializers": [2, (COMPLETE, 3)],
    "trainjob-mpi": [2, (READY, 1)],
    "lws": [4],
    "lws-leader-ready": [1, (READY, 2)],
    "lws-exclusive": [2, (BOUND, 2)],
    "pytorchjob": [3],
    "pytorchjob-elastic": [3],
    "mpijob": [4],
    "mpijob-launcher-last": [3, (READY, 1)],
    "raycluster": [4],
    "raycluster-autoscaling": [4],
    "raycluster-hosts": [5],
    "volcano": [3],
    "kai": [3],
    "kai-subgroups": [3],
    "kubernetes-podgroup": [3],
}


@pytest.fixture
def cluster():
    api = MemoryClient(SimpleNamespace(wall=lambda: 0))
    api.add(node("a", labels={RACK: "r1"}))
    return SimpleNamespace(api=api)


def bind(cluster, *names):
    for name in names:
        cluster.api.pod(name)["spec"]["nodeName"] = "a"


@pytest.mark.parametrize("name", SAMPLES)
def test_pods_appear_in_their_waves(cluster, name):
    controller = Controller(cluster, SAMPLES[name].owner, **SAMPLES[name].options)
    first = controller.sync()
    order = [len(first)]
    steps = {BOUND: lambda *names: bind(cluster, *names), READY: controller.run, COMPLETE: controller.finish}
    for state, reach in steps.items():
        reach(*first)
        later = controller.sync()
        if later:
            order.append((state, len(later)))
    assert order == ORDERS[name]


def test_workers_are_pinned_to_their_leaders_domain(cluster):
    controller = Controller(cluster, leaderworkerset.owner("serve", WORKER, 2, exclusive=RACK))
    bind(cluster, *controller.sync())
    assert controller.sync() == ["serve-0-1"]
    assert cluster.api.pod("serve-0-1")["spec"]["nodeSelector"] == {RACK: "r1"}


def test_a_new_revision_reuses_names_once_they_are_free(cluster):
    controller = Controller(cluster, leaderworkerset.owner("serve", WORKER, 2))
    names = controller.sync()
    old = cluster.api.pod("serve-0-1")["metadata"]["labels"]
    controller.update(leaderworkerset.owner("serve", SMALL, 2))
    assert controller.sync() == []
    controller.remove(*names)
    assert controller.sync() == names
    new = cluster.api.pod("serve-0-1")["metadata"]["labels"]
    changed = {key.removeprefix(leaderworkerset.PREFIX) for key in new if new[key] != old[key]}
    assert changed == {"template-revision-hash", "controller-revision-hash"}


def test_a_restart_makes_new_jobs_and_pods(cluster):
    workers = jobset.replicated("workers", WORKER, 2)
    controller = Controller(cluster, jobset.owner("train", workers))
    controller.sync()
    controller.update(jobset.owner("train", workers, restarts=1))
    labels = [cluster.api.pod(name)["metadata"]["labels"] for name in controller.sync()]
    assert [one[jobset.PREFIX + "restart-attempt"] for one in labels] == ["1", "1"]


def test_a_job_counts_a_finished_pod_that_is_gone_and_replaces_another(cluster):
    controller = Controller(cluster, jobset.owner("train", jobset.replicated("workers", WORKER, 2)))
    done, lost = controller.sync()
    controller.finish(done)
    controller.remove(done)
    assert controller.replace(lost) != lost
    assert controller.sync() == []
    job = cluster.api.objects["jobs"]["default", "train-workers-0"]
    assert job["status"] == {"active": 1, "ready": 0, "succeeded": 1}
