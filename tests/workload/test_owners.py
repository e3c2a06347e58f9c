"""Owners, and their pods as the controllers write them."""

import json
import time
from copy import deepcopy
from dataclasses import replace

import msgspec
import pytest

from kubeplace.placement.errors import InputError
from kubeplace.state.pod_reader import PodReader
from kubeplace.workload.owners import kinds
from kubeplace.workload.owners.kinds import (
    COSCHEDULING,
    expected_pod,
    kind_of,
    membership_of,
    memberships_of,
    ordinal_of,
    read_owner,
)
from kubeplace.workload.owners.model import Membership, Owner, Stage
from kubeplace.workload.pods import read_pod
from kubeplace.workload.topology import Topology
from tests.controllers import (
    controller,
    jobset,
    kai,
    kubernetes_podgroup,
    leaderworkerset,
    mpijob,
    pytorchjob,
    raycluster,
    volcano,
)
from tests.controllers.samples import RACK, SAMPLES, SMALL, TF_JOB, WORKER
from tests.controllers.waves import COMPLETE, READY, new_owner, template

SIZE = "kubeplace.io/gang-size"
LWS, KUBEFLOW = "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/"
# Each stage's size and roles. A role is `name minimum/replicas`, with `@n` if its pods are late from n on.
STAGES = {
    "jobset": ["5: driver 1/1, workers 4/4"],
    "jobset-in-order": ["5: driver 1/1, workers 4/4@0"],
    "jobset-after-ready": ["4: driver 1/1, workers 3/3@0"],
    "jobset-after-complete": ["1: driver 1/1", "3: workers 3/3"],
    "jobset-exclusive": ["4: workers 4/4@1"],
    "jobset-restarted": ["4: workers 4/4"],
    "trainjob": ["3: node 3/3"],
    "trainjob-initializers": ["2: dataset-initializer 1/1, model-initializer 1/1", "3: node 3/3"],
    "trainjob-mpi": ["3: node 2/2, launcher 1/1@0"],
    "lws": ["2: leader 1/1, worker 1/1"],
    "lws-leader-ready": ["3: leader 1/1, worker 2/2@0"],
    "lws-exclusive": ["2: leader 1/1, worker 1/1@0"],
    "pytorchjob": ["3: master 1/1, worker 2/2"],
    "pytorchjob-elastic": ["2: worker 2/3"],
    "mpijob": ["4: launcher 1/1, worker 3/3"],
    "mpijob-launcher-last": ["4: launcher 1/1@0, worker 3/3"],
    "raycluster": ["4: headgroup 1/1, gpu 3/3"],
    "raycluster-autoscaling": ["3: headgroup 1/1, gpu 2/3"],
    "raycluster-hosts": ["5: headgroup 1/1, gpu 4/4"],
    "volcano": ["3: "],
    "kai": ["3: "],
    "kai-subgroups": ["3: "],
    "kubernetes-podgroup": ["3: "],
}


def read(manifest):
    return read_owner(kind_of(manifest), manifest)


def roles(manifest):
    return {role.name: role for stage in read(manifest).stages for role in stage.roles}


def stages(manifest):
    def text(role):
        late = "" if role.late_from is None else f"@{role.late_from}"
        return f"{role.name} {role.minimum}/{role.replicas}{late}"

    owner = read(manifest)
    assert not owner.error
    return [f"{stage.size}: {', '.join(map(text, stage.roles))}" for stage in owner.stages]


def pods_of(manifest, **options):
    return [pod for wave in controller.kind_of(manifest).waves(manifest, **options) for pod in wave.pods]


def marked(labels=None, annotations=None, **spec):
    return read_pod({"metadata": {"labels": labels or {}, "annotations": annotations or {}}, "spec": spec})


@pytest.fixture
def declare():
    yield lambda *declared: kinds.declare(json.dumps(declared))
    kinds.declare("[]")


@pytest.mark.parametrize("name", STAGES)
def test_an_owner_gives_its_stages_and_roles(name):
    assert stages(SAMPLES[name].owner) == STAGES[name]


@pytest.mark.parametrize("name", STAGES)
def test_the_pods_name_the_gangs_that_the_owner_would_start(name):
    owner = SAMPLES[name].owner
    named = {membership_of(read_pod(pod)) for pod in pods_of(owner, **SAMPLES[name].options)}
    # Only its controller knows the hash of a LeaderWorkerSet's revision.
    named = {replace(one, role="", generation="" if one.group else one.generation) for one in named}
    assert named == set(memberships_of(kind_of(owner), owner))


@pytest.mark.parametrize("name", [name for name in STAGES if not SAMPLES[name].options])
def test_an_expected_pod_is_the_one_that_the_controller_creates(name):
    owner = SAMPLES[name].owner
    known, places = roles(owner), set()
    before = deepcopy(known)
    for pod in pods_of(owner):
        membership, ordinal = membership_of(read_pod(pod)), ordinal_of(read_pod(pod))
        role, labels = known[membership.role], pod["metadata"]["labels"]
        assert role.index_of(ordinal) < role.replicas
        places.add((membership, ordinal))
        expected = expected_pod(membership, role, ordinal, labels)
        assert (membership_of(read_pod(expected)), ordinal_of(read_pod(expected))) == (membership, ordinal)
        assert expected["metadata"]["labels"].items() <= labels.items()
        assert expected["spec"].get("affinity") == pod["spec"].get("affinity")
        assert expected["spec"]["containers"][0]["resources"] == pod["spec"]["containers"][0]["resources"]
    assert len(places) == len(pods_of(owner))
    assert known == before


@pytest.mark.parametrize("name", STAGES)
def test_a_bulky_pod_names_the_same_owner(name):
    pod = pods_of(SAMPLES[name].owner, **SAMPLES[name].options)[-1]
    pod["metadata"].setdefault("annotations", {})["note"] = "x" * 10_000
    live = PodReader().read("key", msgspec.Raw(json.dumps(pod).encode()), new=True)
    assert live.standing.membership == membership_of(read_pod(pod))


def test_coscheduling_goes_before_a_workload_and_that_before_other_pod_groups():
    ray, of_volcano = {"ray.io/cluster": "ray", "ray.io/node-type": "head"}, {volcano.GROUP_NAME: "v"}
    assert (
        membership_of(marked(ray | {"scheduling.x-k8s.io/pod-group": "c"}, of_volcano)).kind == COSCHEDULING
    )
    assert membership_of(marked(ray, of_volcano)).kind == "raycluster"
    assert membership_of(marked({}, of_volcano)) == Membership("podgroup.scheduling.volcano.sh", "v")


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {"batch.kubernetes.io/job-name": "plain"},
        {KUBEFLOW + "job-name": "tf", KUBEFLOW + "operator-name": "tfjob-controller"},
        {KUBEFLOW + "job-name": "old", KUBEFLOW + "operator-name": "mpijob-controller"},
        {"ray.io/cluster": "ray", "ray.io/node-type": "redis-cleanup"},
    ],
)
def test_other_pods_name_no_owner(labels):
    assert membership_of(marked(labels)) is None


def test_plain_indexed_jobs_and_stateful_sets_number_their_pods():
    assert ordinal_of(marked(annotations={"batch.kubernetes.io/job-completion-index": "3"})) == (0, 3)
    assert ordinal_of(marked({"apps.kubernetes.io/pod-index": "2"})) == (0, 2)
    assert ordinal_of(marked({"apps.kubernetes.io/pod-index": "-1"})) is None


@pytest.mark.parametrize(
    "owner",
    [
        leaderworkerset.owner("serve", WORKER, 3),
        pytorchjob.owner("train", WORKER, 2, master=WORKER),
        mpijob.owner("train", WORKER, 2, launcher_works=True),
    ],
)
def test_a_leader_and_its_workers_are_ranked_together(owner):
    known, pods = roles(owner), [read_pod(pod) for pod in pods_of(owner)]
    ranks = [known[membership_of(pod).role].first_rank + ordinal_of(pod)[1] for pod in pods]
    assert (sorted(ranks), len({role.pod_set for role in known.values()})) == ([0, 1, 2], 1)


def test_a_job_that_waits_for_a_ready_one_is_in_the_stage_of_that():
    parts = (
        jobset.replicated("fetch", SMALL),
        jobset.replicated("node", WORKER, 2, after={"fetch": COMPLETE}),
        jobset.replicated("launcher", SMALL, after={"node": READY}),
    )
    assert stages(jobset.owner("train", *parts)) == ["1: fetch 1/1", "3: node 2/2, launcher 1/1@0"]


def test_roles_of_another_scheduler_are_another_stage():
    driver = jobset.replicated("driver", template({"cpu": "1"}, schedulerName="default-scheduler"))
    owner = jobset.owner("train", driver, jobset.replicated("workers", WORKER, 2), in_order=True)
    assert stages(owner) == ["1: driver 1/1", "2: workers 2/2"]


@pytest.mark.parametrize(("size", "wanted"), [("2", []), ("4", ["4: workers 4/4"])])
def test_a_job_set_with_a_declared_gang_in_each_job_keeps_those(size, wanted):
    workers = jobset.replicated("workers", template(annotations={SIZE: size}), 2, replicas=2)
    assert stages(jobset.owner("train", workers)) == wanted


def test_exclusive_topologies_are_the_roles_own():
    assert roles(SAMPLES["jobset-exclusive"].owner)["workers"].topology == Topology(
        segment_required=RACK, segment_size=2
    )
    assert roles(SAMPLES["lws-exclusive"].owner)["leader"].topology == Topology(RACK)


@pytest.mark.parametrize(("size", "subgroups"), [(4, "0011"), (5, "00011")])
def test_the_subgroups_of_a_leader_worker_set_are_segments(size, subgroups):
    owner = leaderworkerset.owner("s", WORKER, size, annotations={LWS + "subgroup-exclusive-topology": RACK})
    owner["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    (membership,), known = memberships_of("leaderworkerset", owner), roles(owner)
    pods = [
        expected_pod(membership, role, (0, n), {}) for role in known.values() for n in range(role.replicas)
    ]
    assert "".join(pod["metadata"]["labels"][LWS + "subgroup-index"] for pod in pods) == subgroups
    workers = known["worker"]
    assert workers.topology == Topology(segment_required=RACK, segment_size=2)
    assert "".join(str((workers.first_rank + n) // 2) for n in range(size - 1)) == subgroups[1:]


@pytest.mark.parametrize(
    ("owner", "wanted"),
    [
        (pytorchjob.owner("t", WORKER, 4, master=WORKER, min_available=3), "3: master 1/1, worker 2/4"),
        (pytorchjob.owner("t", WORKER, 4, master=WORKER, elastic=(2, 4)), "3: master 1/1, worker 2/4"),
        (pytorchjob.owner("t", WORKER, 2, min_available=9), "2: worker 2/2"),
        (mpijob.owner("t", WORKER, 4, min_available=3), "3: launcher 1/1, worker 2/4"),
        (
            mpijob.owner("t", WORKER, 4, min_available=3, wait_for_workers=True),
            "5: launcher 1/1@0, worker 4/4",
        ),
        (raycluster.owner("r", raycluster.group("g", WORKER, 0, least=2)), "3: headgroup 1/1, g 2/2"),
        (raycluster.owner("r", raycluster.group("g", WORKER, 2, suspend=True)), "1: headgroup 1/1, g 0/0"),
    ],
)
def test_elastic_minimums(owner, wanted):
    assert stages(owner) == [wanted]


def test_the_status_counts_succeeded_pods():
    status = {"replicatedJobsStatus": [{"name": "workers", "succeeded": 1}]}
    assert roles(SAMPLES["jobset"].owner | {"status": status})["workers"].succeeded == 2
    status = {"replicaStatuses": {"Master": {}, "Worker": {"succeeded": 1}}}
    assert roles(SAMPLES["pytorchjob"].owner | {"status": status})["worker"].succeeded == 1


def test_pod_groups_give_their_topology():
    constraint = {"topology": "dc", "requiredTopologyLevel": "block", "preferredTopologyLevel": RACK}
    assert read(kai.owner("g", 2, topologyConstraint=constraint)).topology == Topology("block", (RACK,))
    assert read(kubernetes_podgroup.owner("g", 2, topology=RACK)).topology == Topology(RACK)
    annotated = kubernetes_podgroup.owner(
        "g", 2, topology=RACK, annotations={"kubeplace.io/gang-topology": "host"}
    )
    assert read(annotated).topology == Topology("host")
    assert read(kubernetes_podgroup.owner("g")).stages == ()


@pytest.mark.parametrize(("spec", "size"), [({}, 1), ({"minMember": 0}, 1), ({"minMember": 3}, 3)])
def test_the_coscheduling_plugins_size_is_at_least_one(spec, size):
    assert read(new_owner("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec)) == Owner((Stage(size),))


def test_a_workload_of_kubernetes_is_not_one_of_kueue():
    groups = [{"name": "a", "policy": {"gang": {"minCount": 2}}}, {"name": "b", "policy": {"basic": {}}}]
    workload = new_owner("scheduling.k8s.io/v1alpha1", "Workload", "w", {"podGroups": groups})
    assert stages(workload) == ["2: a 2/2"]
    assert kind_of(workload | {"apiVersion": "kueue.x-k8s.io/v1beta2"}) is None
    pod = marked(workloadRef={"name": "w", "podGroup": "a", "podGroupReplicaKey": "1"})
    assert membership_of(pod) == Membership("workload.scheduling.k8s.io", "w", "group 1", role="a")


def test_what_is_ignored_is_said():
    assert read(volcano.owner("g", 2)).ignored == ()
    annotations = {"kubeplace.io/gang-sise": "2"}
    owner = volcano.owner("g", 2, annotations=annotations, queue="a", networkTopology={"mode": "hard"})
    queue, tiers, slip = read(owner).ignored
    assert queue.startswith("In its PodGroup g, spec.queue is ignored")
    assert "spec.networkTopology" in tiers
    assert slip.endswith(f"of its PodGroup g is unknown; the nearest is {SIZE}")


def test_a_template_keeps_only_what_scheduling_reads():
    container = {"name": "c", "image": "i", "env": [{"name": "A"}], "ports": [{"containerPort": 80}]}
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    spec = {"containers": [container], "hostNetwork": True, "volumes": [claim, {"name": "s", "secret": {}}]}
    kept = roles(mpijob.owner("t", {"metadata": {"annotations": {"a": "b"}}, "spec": spec}, 2))["worker"]
    assert kept.template["metadata"]["annotations"] == {}
    containers = [{"name": "c", "ports": [{"containerPort": 80, "hostPort": 80}]}]
    assert kept.template["spec"] == {"containers": containers, "hostNetwork": True, "volumes": [claim]}


@pytest.mark.parametrize(
    ("owner", "words"),
    [
        (volcano.owner("g", "3"), "spec.minMember must be a whole number"),
        (volcano.owner("g", -1), "spec.minMember must be a whole number from 0"),
        (volcano.owner("g", 5000), "5000 pods together, which is above the limit of 4096"),
        (volcano.owner("g", 2, annotations={SIZE: "all"}), f"{SIZE}: 'all' must be"),
        (
            mpijob.owner("t", {"spec": {"containers": [3]}}, 2),
            "Worker.template.spec.containers[0] must be",
        ),
        (mpijob.owner("t", {"spec": {"priority": "high"}}, 2), "spec.priority"),
        (pytorchjob.owner("t", template(labels={"a": "x" * 200_000}), 2), "above the limit of 131072"),
        (volcano.owner("g", 10**30), "spec.minMember must be a whole number from 0"),
        (leaderworkerset.owner("s", WORKER, 2**31 - 1), "2147483647 pods together"),
        (
            mpijob.owner("t", template(affinity=json.loads('{"a":' * 50 + "0" + "}" * 50)), 2),
            "Worker.template: it is nested deeper than the limit of 32",
        ),
        (raycluster.owner("r", *[raycluster.group("g", WORKER, 1)] * 2), "2 roles with the name 'g'"),
        (raycluster.owner("r", *[raycluster.group("g", WORKER, 1)] * 129), "129 entries"),
    ],
)
def test_an_unusable_owner_says_why(owner, words):
    assert words in read(owner).error


def test_an_owner_beyond_the_limits_can_opt_out():
    owner = read(pytorchjob.owner("t", WORKER, 10**9, annotations={SIZE: "1"}))
    assert (owner.error, owner.stated_size) == ("", 1)


def test_the_largest_job_set_is_read_quickly():
    parts = [
        jobset.replicated(f"j{n}", WORKER, 4096, after={f"j{before}": COMPLETE for before in range(n)})
        for n in range(128)
    ]
    owner, started = jobset.owner("train", *parts), time.process_time()
    assert len(read(owner).stages) == 128
    assert time.process_time() - started < 1


def test_a_declared_kind_is_read_like_a_built_in_one(declare):
    declare(TF_JOB)
    specs = {"PS": {"template": SMALL}, "Worker": {"replicas": 3, "template": WORKER}}
    owner = new_owner("kubeflow.org/v1", "TFJob", "tf", {"tfReplicaSpecs": specs})
    assert stages(owner) == ["4: ps 1/1, worker 3/3"]
    membership = Membership("tfjob", "tf", role="worker")
    pod = read_pod(expected_pod(membership, roles(owner)["worker"], (0, 2), {}))
    assert (membership_of(pod), ordinal_of(pod)) == (membership, (0, 2))
    assert membership_of(marked({KUBEFLOW + "job-name": "other"})) is None
    owner["spec"]["runPolicy"] = {"schedulingPolicy": {"minAvailable": 2}}
    assert stages(owner) == ["2: ps 0/1, worker 0/3"]


def test_a_declared_kind_may_have_only_a_size(declare):
    declare(
        {"group": "example.com", "kind": "Job", "plural": "jobs", "ownerLabel": "run", "sizePath": "spec.n"}
    )
    assert membership_of(marked({"run": "a"})) == Membership("job.example.com", "a")
    assert stages(new_owner("example.com/v1", "Job", "a", {"n": 3})) == ["3: "]
    assert read(new_owner("example.com/v1", "Job", "a", {})).error == "spec.n is missing"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"sizePath": "", "replicaSpecsPath": ""}, "needs sizePath or replicaSpecsPath"),
        ({"plural": "../pods"}, "plural"),
        ({"size": "spec.n"}, "unknown field `size`"),
        ({"kind": "PyTorchJob"}, "known already"),
    ],
)
def test_a_bad_declaration_is_refused(declare, change, words):
    with pytest.raises(InputError, match=f"KUBEPLACE_GANG_KINDS: .*{words}"):
        declare(TF_JOB | change)
