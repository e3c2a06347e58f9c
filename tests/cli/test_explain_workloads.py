"""`explain KIND/NAME`, on the API server in memory and on files. Nodes have 8 cards."""

import json

import msgspec
import pytest

from kubeplace.advisor import answers, wording
from kubeplace.advisor.workload_names import workload_name
from kubeplace.cli.explaining import InFiles, explain_one
from kubeplace.cluster.client import ClusterError
from kubeplace.placement.errors import InputError
from tests.advisor.test_fit_gangs import flat, job
from tests.controllers import jobset
from tests.controllers.controller import Controller
from tests.controllers.samples import SAMPLES, WORKER
from tests.controllers.waves import template
from tests.manifests import GPU, kubeplace, pod
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gang_reasons import IN_A_RACK, gang, marks, racks


def text(answer):
    return "\n".join(wording.explained(answer, wide=False))


def started(sample, nodes):
    cluster, owner = Cluster(racks(r1=nodes)), sample.owner
    cluster.api.served.add((owner["apiVersion"], owner["kind"].lower() + "s"))
    controller = Controller(cluster, owner, **sample.options)
    return cluster, controller.sync()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        *((f"{word}/x", "job/x") for word in ("job", "Jobs", "job.batch", "jobs.v1.batch")),
        *((f"{word}/x", "deployment/x") for word in ("deploy", "Deployment.apps")),
        *((f"{word}/x", "leaderworkerset/x") for word in ("lws", "LWS", "LeaderWorkerSets")),
        ("jobset.jobset.x-k8s.io/x", "jobset/x"),
        ("podgroups/x", "podgroup/x"),
        ("podgroup.scheduling.volcano.sh/x", "podgroup.scheduling.volcano.sh/x"),
        ("gang/jobset/x (attempt 1)", "gang/jobset/x (attempt 1)"),
        *((given, "None") for given in ("default/x", "job.apps/x", "job/", "/x", "job")),
    ],
)
def test_a_kind_is_written_as_for_kubectl(given, meant):
    assert str(workload_name(given)) == meant


@pytest.mark.parametrize(
    ("sample", "name"),
    [
        ("jobset", "jobset/train"),
        ("trainjob-mpi", "trainjob/train"),
        ("lws-leader-ready", "lws/serve"),
        ("pytorchjob", "pytorchjob/train"),
        ("mpijob-launcher-last", "mpijob/train"),
        ("raycluster", "raycluster/ray"),
        ("volcano", "podgroup/train"),
        ("kai", "podgroup/train"),
    ],
)
@in_virtual_time
async def test_a_workload_its_member_and_its_event_give_one_reason(sample, name):
    cluster, pods = started(SAMPLES[sample], nodes=1)
    await cluster.evicted(2)
    answer = await explain_one(cluster.api, name, "default")
    assert msgspec.json.decode(json.dumps(answer), type=answers.WorkloadAnswer) == answer
    reason = answer["gangs"][0]["reason"]
    assert reason.endswith("free nodes, and the cluster has 1")
    assert reason in text(answer)
    assert reason in text(await explain_one(cluster.api, f"Pod/{pods[0]}", "default"))
    assert ("GangWaits", reason) in cluster.events()


@in_virtual_time
async def test_room_that_is_held_for_members_to_come_is_told():
    cluster, (leader,) = started(SAMPLES["lws-leader-ready"], nodes=2)
    assert "1 waiting, 2 to be created later.\nThere is room for it now, on r1-0, r1-1." in text(
        await explain_one(cluster.api, "lws/serve", "default")
    )
    await cluster.evicted(2)
    extender = await cluster.extender()
    await extender.bind(leader, (await extender.filter(leader)).node_names[0])
    await cluster.wait(1)
    said = text(await explain_one(cluster.api, "lws/serve", "default"))
    assert "running 1 of 3" in said
    assert "Room is held on 2 nodes for 2 of its members, of which its controller has yet to create 2" in said


@in_virtual_time
async def test_an_owner_that_is_gone_or_may_not_be_listed_is_told():
    cluster, _ = started(SAMPLES["jobset"], nodes=1)
    cluster.api.remove("jobsets", "train")
    assert (await explain_one(cluster.api, "jobset/train", "default"))["gangs"][0]["rule"] == "OwnerNotFound"

    def forbid(_, address, __):
        if address.endswith("/jobsets"):
            raise ClusterError(403, "forbidden")

    cluster.api.hooks.append(forbid)
    assert "or you may not list it" in text(await explain_one(cluster.api, "jobset/train", "default"))


@in_virtual_time
async def test_a_pod_in_a_namespace_that_is_named_like_a_kind_comes_first():
    namesake = pod("train")
    namesake["metadata"]["namespace"] = "job"
    cluster = Cluster(racks(r1=1), namesake, job("train", 2))
    assert (await explain_one(cluster.api, "job/train", "default"))["pod"] == "job/train"
    cluster.api.remove("pods", "train", "job")
    assert (await explain_one(cluster.api, "job/train", "default"))["state"] == "NoPods"
    with pytest.raises(InputError, match="the namespace default has no job 'other'"):
        await explain_one(cluster.api, "job/other", "default")


def explained(name, *objects):
    return text(InFiles(flat(racks(r1=2), *objects)).one(name, None))


def test_a_gang_that_is_short_or_runs_says_so():
    members = [running(f"m{n}", f"r1-{n}", 0, **marks(2)) for n in range(2)]
    assert explained("gang/g", *members).splitlines()[2:] == [
        "Gang g: running 2 of 2.",
        "",
        "  POD          NODE",
        "  default/m0   r1-0",
        "  default/m1   r1-1",
    ]
    assert explained("gang/g", members[0]).endswith(
        "running 1 of 2.\nWaiting for 1 more of its gang g.\n\n  POD          NODE\n  default/m0   r1-0"
    )
    assert "1 waiting.\nWaiting for 2 more of its gang g." in explained("gang/g", gang(3)[0])


def test_the_role_that_does_not_fit_is_named_with_its_funnel():
    owner = jobset.owner(
        "x", jobset.replicated("driver", template({"cpu": "99"})), jobset.replicated("w", WORKER)
    )
    pods = [one for wave in jobset.waves(owner) for one in wave.pods]
    said = explained("jobset/x", owner, pods)
    assert "a pod of the role driver fits no node. Not enough CPUs: the pod asks for 99" in said
    assert "It would fit if you did one of these" in said
    owner["metadata"]["annotations"] = {"kubeplace.io/gang-size": "many"}
    assert "jobset/x: kubeplace.io/gang-size: 'many' must be a whole number" in explained(
        "jobset/x", owner, pods
    )


def test_a_workload_that_is_no_gang_is_explained_by_one_of_its_pods():
    pods = [waiting(f"web-1-{n}", {GPU: 9}, labels={"pod-template-hash": "1"}) for n in range(3)]
    for one in pods:
        one["metadata"]["ownerReferences"][0]["name"] = "web-1"
    said = explained("deployment/web", pods, waiting("other", {GPU: 1}))
    assert said.startswith("deployment/web in the namespace default: 0 running, 3 waiting.")
    assert said.count("is Pending") == 1


def test_a_gang_of_the_default_scheduler_is_told_to_change_it():
    said = explained("gang/g", gang(2, schedulerName="default-scheduler"))
    assert "The default scheduler starts its pods one by one: set schedulerName: kubeplace" in said


def test_from_files_as_a_user_runs_it():
    given = json.dumps([*racks(r0=1, r1=1), job("onerack", 2, wishes=IN_A_RACK), pod("p", {GPU: 9})])
    done = kubeplace("explain", "-f", "-", "-o", "json", stdin=given)
    answer = json.loads(done.stdout)
    assert (done.returncode, [one["pod"] for one in answer["pods"]]) == (0, ["default/p"])
    details = answer["workloads"][0]["gangs"][0]["details"]
    assert details == {"level": "example.com/rack", "wanted": 2, "has": 1, "best": "r0"}


def test_labels_that_are_no_map_are_bad_input():
    given = InFiles([{"kind": "Deployment", "metadata": {"name": "web", "labels": 3}}])
    with pytest.raises(InputError, match="default/web: its labels must be a map"):
        list(given.everything(lambda _: True))


def plain_job(**annotations):
    spec = {"parallelism": 2, "template": WORKER}
    metadata = {"name": "x", "namespace": "default", "annotations": annotations}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ({"type": "Failed", "reason": "BackoffLimitExceeded"}, "It has failed: BackoffLimitExceeded."),
        ({"type": "Complete"}, "It has completed."),
    ],
)
def test_a_job_that_has_ended_says_so_and_is_not_tried_again(condition, said):
    ended = plain_job() | {"status": {"conditions": [condition | {"status": "True"}]}}
    assert explained("job/x", ended).endswith(said)


def test_a_suspended_job_says_so_and_whether_it_would_fit():
    suspended = plain_job()
    suspended["spec"]["suspend"] = True
    assert "It is suspended.\nIf they were created now:\nJob " in explained("job/x", suspended)


@pytest.mark.parametrize(
    ("annotations", "said"),
    [
        (
            {"kubeplace.io/gang-topology": "rack"},
            "is ignored, as it is in no gang: add kubeplace.io/gang-size",
        ),
        ({"kubeplace.io/gang-size": "5"}, "its gang-size is 5, but its Job runs at most 2 at once"),
    ],
)
def test_a_job_is_told_of_an_annotation_that_cannot_work(annotations, said):
    assert said in explained("job/x", plain_job(**annotations), waiting("x", {GPU: 8}, owner="Job"))


def test_a_gang_is_not_advised_to_wait_for_what_would_let_one_member_in():
    busy = [running(f"b{n}", f"r1-{n}", 0) for n in range(2)]
    assert "wait for" not in explained("gang/g", *busy, *gang(2))
