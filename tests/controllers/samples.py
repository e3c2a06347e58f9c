"""One small workload for each way in which a controller creates pods. Every worker asks for 8 cards."""

from dataclasses import dataclass, field

from tests.controllers import (
    jobset,
    kai,
    kubernetes_podgroup,
    leaderworkerset,
    mpijob,
    pytorchjob,
    raycluster,
    volcano,
)
from tests.controllers.waves import COMPLETE, READY, template
from tests.manifests import NVIDIA

RACK = "example.com/rack"
WORKER, SMALL = template({NVIDIA: "8"}), template({"cpu": "1"})
# An entry of the chart's `gangs.kinds`.
TF_JOB = {
    "group": "kubeflow.org",
    "kind": "TFJob",
    "plural": "tfjobs",
    "ownerLabel": "training.kubeflow.org/job-name",
    "matchLabels": {"training.kubeflow.org/operator-name": "tfjob-controller"},
    "roleLabel": "training.kubeflow.org/replica-type",
    "indexLabel": "training.kubeflow.org/replica-index",
    "replicaSpecsPath": "spec.tfReplicaSpecs",
    "sizePath": "spec.runPolicy.schedulingPolicy.minAvailable",
}


@dataclass(frozen=True)
class Sample:
    """It is played by `Controller(cluster, sample.owner, **sample.options)`."""

    owner: dict
    options: dict = field(default_factory=dict)


def _members(owner, *templates):
    return Sample(owner, {"members": templates})


_DRIVER, _WORKERS = jobset.replicated("driver", SMALL), jobset.replicated("workers", WORKER, 2, replicas=2)
_SUBGROUPS = [{"name": "leader", "minMember": 1}, {"name": "workers", "minMember": 2}]

SAMPLES = {
    "jobset": Sample(jobset.owner("train", _DRIVER, _WORKERS)),
    "jobset-in-order": Sample(jobset.owner("train", _DRIVER, _WORKERS, in_order=True)),
    "jobset-after-ready": Sample(
        jobset.owner("train", _DRIVER, jobset.replicated("workers", WORKER, 3, after={"driver": READY}))
    ),
    "jobset-after-complete": Sample(
        jobset.owner("train", _DRIVER, jobset.replicated("workers", WORKER, 3, after={"driver": COMPLETE}))
    ),
    "jobset-exclusive": Sample(jobset.owner("train", _WORKERS, exclusive=RACK)),
    "jobset-restarted": Sample(jobset.owner("train", _WORKERS, restarts=1)),
    "trainjob": Sample(jobset.of_train_job("train", WORKER, 3)),
    "trainjob-initializers": Sample(jobset.of_train_job("train", WORKER, 3, initializers=True)),
    "trainjob-mpi": Sample(jobset.of_train_job("train", WORKER, 3, launcher=WORKER)),
    "lws": Sample(leaderworkerset.owner("serve", WORKER, 2, groups=2)),
    "lws-leader-ready": Sample(leaderworkerset.owner("serve", WORKER, 3, leader=SMALL, leader_ready=True)),
    "lws-exclusive": Sample(leaderworkerset.owner("serve", WORKER, 2, groups=2, exclusive=RACK)),
    "pytorchjob": Sample(pytorchjob.owner("train", WORKER, 2, master=WORKER)),
    "pytorchjob-elastic": Sample(pytorchjob.owner("train", WORKER, 3, elastic=(2, 4))),
    "mpijob": Sample(mpijob.owner("train", WORKER, 3)),
    "mpijob-launcher-last": Sample(mpijob.owner("train", WORKER, 3, wait_for_workers=True)),
    "raycluster": Sample(raycluster.owner("ray", raycluster.group("gpu", WORKER, 3))),
    "raycluster-autoscaling": Sample(
        raycluster.owner("ray", raycluster.group("gpu", WORKER, 3, least=2, most=4), autoscaling=True)
    ),
    "raycluster-hosts": Sample(raycluster.owner("ray", raycluster.group("gpu", WORKER, 2, hosts=2))),
    "volcano": _members(volcano.owner("train", 3), WORKER, WORKER, WORKER),
    "kai": _members(kai.owner("train", 3), WORKER, WORKER, WORKER),
    "kai-subgroups": _members(
        kai.owner("train", minSubGroup=2, subGroups=_SUBGROUPS),
        kai.in_subgroup("leader", SMALL),
        *[kai.in_subgroup("workers", WORKER)] * 2,
    ),
    "kubernetes-podgroup": _members(kubernetes_podgroup.owner("train", 3), WORKER, WORKER, WORKER),
}
