"""A tenant who may only write pods tries to hurt the others, or to get more than it may."""

import json

import pytest

from tests.e2e.cluster import condition, until
from tests.e2e.test_sharing import HIGH, fill, names, quota
from tests.manifests import GPU, MEMORY, MILLI, NVIDIA, SPECS, container, node, pod, resource

pytestmark = pytest.mark.usefixtures("high_priority")

CHARACTER, SUPPLY = "kubeplace.io/workload-character", "kubeplace.io/supply"
OVERFLOW = {CHARACTER: 'properties: {a: "\\UFFFFFFFF"}'}


def warned(cluster, name, reason):
    """Waits for such an event about the pod, and returns the messages."""

    def messages():
        events = (event for event in cluster.list("events") if event["involvedObject"]["name"] == name)
        return sorted(event["message"] for event in events if event["reason"] == reason)

    return until(messages)


def test_an_unreadable_pod_keeps_its_card_and_stops_nothing(cluster, other):
    cluster.add_nodes(node("n", 2))
    fill(cluster, pod("edited", {NVIDIA: 1}))
    cluster.patch("pods", "edited", {"metadata": {"annotations": OVERFLOW}})
    cluster.create(pod("born-so", {NVIDIA: 1}, annotations=OVERFLOW, nodeName="n"), quota(cluster, limit=9))
    cluster.uses("born-so")
    other.create(pod("second", {NVIDIA: 1}))
    other.refused("second", "Not enough GPUs")
    until(
        lambda: (
            cluster.get("placementquotas", cluster.namespace).get("status", {}).get("summary") == "GPUs 2/9"
        )
    )
    for command in (("usage",), ("tree",), ("explain", f"{other.namespace}/second"), ("audit",)):
        assert cluster.kubeplace(*command).returncode == 0
    cluster.delete("pods", "edited")
    other.bound("second")


def test_a_pod_nested_deeper_than_python_decodes_stops_nothing(cluster):
    cluster.add_nodes(node("n", 1))
    made = cluster.create(pod("deep", {NVIDIA: 1}, schedulingGates=[{"name": "example.com/gate"}]))
    entry = {
        "manager": "x",
        "operation": "Update",
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": "DEEP",
    }
    patch = json.dumps({"metadata": {"managedFields": [entry]}, "spec": {"schedulingGates": None}})
    address = f"{cluster.server}/api/v1/namespaces/{cluster.namespace}/pods/deep"
    headers = cluster._token | {"Content-Type": "application/merge-patch+json"}
    nested = '{"f:a":' * 3000 + "{}" + "}" * 3000
    stored = cluster.http.patch(address, patch.replace('"DEEP"', nested), headers=headers, timeout=60)
    assert nested in stored.text
    until(lambda: cluster.get("allocations", made["metadata"]["uid"]))
    cluster.create(pod("second", {NVIDIA: 1}))
    cluster.refused("second", "Not enough GPUs")
    assert "deep" in cluster.kubeplace("tree").stdout
    assert cluster.http.delete(address, headers=cluster._token, timeout=60).ok
    cluster.bound("second")


def test_slow_pods_of_one_namespace_wait_while_anothers_are_bound(cluster, other):
    def slow(number):
        values = ",".join(["1"] * 3900)
        formula = f"{{m{number}: {{type: integer, constraints: [{{valid_values: [{values}]}}]}}}}"
        text = f"t: {{derived_from: tosca.nodes.Root, properties: {formula}}}"
        return pod(f"slow-{number}", {"cpu": "1m"}, annotations={CHARACTER: text})

    cluster.add_nodes(node("n", 1))
    many = [container({NVIDIA: 128}, f"c{number}") for number in range(1000)]
    gate = {"schedulerName": "default-scheduler", "schedulingGates": [{"name": "example.com/gate"}]}
    cluster.create(pod("wide", initContainers=many, **gate), *map(slow, range(60)))

    def reasons():
        return " ".join(condition(one, "PodScheduled").get("message", "") for one in cluster.list("pods"))

    # Any one of them may come just when the namespace has time again.
    until(lambda: "have used their 10% of the scheduler's time" in reasons())
    fill(other, pod("plain", {NVIDIA: 1}))
    fill(cluster, pod("own-plain", {"cpu": 1}))
    bound = len(names(cluster))
    assert bound < 60
    until(lambda: len(names(cluster)) > bound)


def test_a_spot_pod_is_evicted_whatever_it_is_made_to_say(cluster, other):
    cluster.add_nodes(node("n", 1))
    anchor = cluster.create(
        pod(
            "anchor",
            {"cpu": "1m"},
            labels={"kubeplace.io/gang": "g"},
            annotations={"kubeplace.io/gang-size": "1"},
            **HIGH,
        )
    )
    cluster.bound("anchor")
    fill(cluster, pod("spot", {GPU: 1}, annotations={SUPPLY: "spot"}))
    # A second owner keeps the garbage collector from deleting it.
    owners = [
        {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "none", "uid": "none", "controller": True},
        {"apiVersion": "v1", "kind": "Pod", "name": "anchor", "uid": anchor["metadata"]["uid"]},
    ]
    annotations = {SUPPLY: None, "kubeplace.io/gang-size": "1", "kubeplace.io/allocation": None}
    edits = {"ownerReferences": owners, "annotations": annotations, "labels": {"kubeplace.io/gang": "g"}}
    cluster.patch("pods", "spot", {"metadata": edits})
    fill(other, pod("paying", {GPU: 1}))
    assert names(cluster) == ["anchor"]


def test_cpus_that_extra_specs_hide_count_for_quota_and_preemption(cluster, other):
    hiding = {"annotations": {SPECS: "resources:VCPU: 0"}}
    cluster.add_nodes(node("n"))
    limit = [{"resourceClass": "VCPU", "limit": 61}]
    cluster.create(resource("PlacementQuota", "cpus", namespaces=[cluster.namespace], resources=limit))
    until(lambda: cluster.get("placementquotas", "cpus").get("status"))
    fill(cluster, pod("first", {"cpu": 60}, **hiding))
    assert cluster.allocation("first")["spec"]["resources"] == []
    cluster.create(pod("second", {"cpu": 2}, **hiding))
    cluster.refused("second", "Over quota by 1 CPU")
    fill(other, pod("high", {"cpu": 8}, **HIGH))
    assert cluster.get("pods", "first") is None


def confirmed(cluster):
    """The pods whose Allocations would have the agent hand over a card."""
    claims = (
        one
        for one in cluster.list("allocations")
        if "kubeplace.io/unconfirmed" not in one["metadata"]["labels"]
    )
    return [one["spec"]["consumer"]["name"] for one in claims if one["spec"].get("containers")]


def test_a_pod_that_bypasses_the_scheduler_gets_no_card_over_its_quota(cluster, other):
    cluster.add_nodes(node("n", 3), node("vendor", 1, mode="vendor"))
    cluster.create(quota(cluster, limit=0))
    until(lambda: cluster.get("placementquotas", cluster.namespace).get("status"))
    cluster.create(*(pod(name, {GPU: 1}, nodeName="n") for name in "abc"))
    for name in "abc":
        assert warned(cluster, name, "OverQuota")[0].endswith(
            "limit of 0. It gets no card until there is room"
        )
    assert confirmed(cluster) == []
    fill(other, pod("honest", {GPU: 3}))
    other.delete("pods", "honest")

    cluster.patch("placementquotas", cluster.namespace, {"spec": quota(cluster, limit=2)["spec"]})
    until(lambda: len(confirmed(cluster)) >= 2)
    fill(other, pod("last", {GPU: 1}))
    assert len(confirmed(cluster)) == 2

    cluster.create(pod("elsewhere", {NVIDIA: 1}, schedulerName="default-scheduler"))
    assert warned(cluster, "elsewhere", "OverQuota")[0].endswith("It did not come through kubeplace")


def test_a_whole_card_takes_no_pod_with_memory_alone(cluster):
    cluster.add_nodes(node("n", 1, memory=16384))
    fill(cluster, pod("owner", {GPU: 1, MEMORY: "1000Mi"}))
    cluster.create(pod("second", {MEMORY: "1000Mi"}))
    cluster.refused("second", "are held whole")
    cluster.delete("pods", "owner")
    cluster.bound("second")


def test_what_would_be_ignored_gets_a_warning(cluster):
    cluster.add_nodes(node("n", 1))
    template = {"spec": pod(limits={MILLI: 100}, restartPolicy="Never")["spec"]}
    job = {"name": "job", "annotations": {"kubeplace.io/gang-sise": "2"}}
    cluster.create(
        pod("misspelt", {"nvidia.com/gpus": 1}),
        pod("annotated", annotations={NVIDIA: "1"}),
        pod("forgot", {MILLI: 250}, schedulerName="default-scheduler"),
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": job, "spec": {"template": template}},
    )
    (of_job,) = until(lambda: [name for name in names(cluster) if name.startswith("job-")])
    for name, words in (
        ("misspelt", f"the nearest is {NVIDIA}"),
        ("annotated", "belongs in a container's limits"),
        ("forgot", "set schedulerName: kubeplace"),
        (of_job, "the nearest is kubeplace.io/gang-size"),
    ):
        (message,) = warned(cluster, name, "Ignored")
        assert words in message
    assert (
        "set schedulerName: kubeplace  (on n)"
        in cluster.kubeplace("explain", f"{cluster.namespace}/forgot").stdout
    )
