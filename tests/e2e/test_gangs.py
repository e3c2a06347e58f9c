"""Gangs under Kubernetes' own Job and Deployment controllers."""

import pytest

from tests.e2e.cluster import until
from tests.e2e.test_policy import EXAMPLES
from tests.e2e.test_sharing import HIGH, member, names
from tests.manifests import GPU, node, pod

SIZE = "kubeplace.io/gang-size"


def nodes_of(cluster):
    return sorted(filter(None, (one["spec"].get("nodeName") for one in cluster.list("pods"))))


def test_the_manuals_gangs_take_one_rack_or_say_why_not(cluster):
    cluster.kubectl("apply", "-f", EXAMPLES / "racks.yaml", "-f", EXAMPLES / "rack-jobs.yaml")
    until(lambda: len(names(cluster)) == 3 and len(names(cluster, bound=False)) == 4)
    assert nodes_of(cluster) == ["r1-a", "r1-b", "r1-c"]
    reason = "no rack has 4 free nodes; the best, r2, has 2"
    until(lambda: reason in cluster.kubeplace("explain", "job/too-wide", "-n", cluster.namespace).stdout)


def test_a_gang_that_a_pod_affinity_ties_finds_the_rack_that_holds_it(cluster):
    cluster.add_nodes(*(node(name, 4, labels={"rack": name[0]}) for name in ("a1", "b1", "b2")))
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"kubeplace.io/gang": "g"}}}
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.create(*(member("g", number, 2, {GPU: 4}, affinity=together) for number in range(2)))
    assert {cluster.bound("g-0")[0], cluster.bound("g-1")[0]} == {"b1", "b2"}


def test_a_deployment_that_is_a_gang_rolls(cluster):
    cluster.add_nodes(node("n", 3))
    metadata = {"labels": {"app": "x"}, "annotations": {SIZE: "2"}}
    template = {"metadata": metadata, "spec": pod(limits={GPU: 1})["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec})
    cluster.kubectl("rollout", "status", "deployment/x")
    before = names(cluster)
    cluster.kubectl("rollout", "restart", "deployment/x")
    cluster.kubectl("rollout", "status", "deployment/x")
    assert len(set(names(cluster)) - set(before)) == 2
    assert "Preempted" not in {event["reason"] for event in cluster.list("events")}


@pytest.mark.usefixtures("high_priority")
def test_an_elastic_job_gives_up_one_member_for_one_card(cluster):
    cluster.add_nodes(node("n", 4))
    template = {"spec": pod(limits={GPU: 1}, restartPolicy="Never")["spec"]}
    metadata = {"name": "elastic", "annotations": {SIZE: "2"}}
    spec = {"parallelism": 4, "completions": 4, "template": template, "backoffLimit": 0}
    spec["podFailurePolicy"] = {
        "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
    }
    cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
    before = until(lambda: len(bound := names(cluster)) == 4 and bound)
    cluster.create(pod("urgent", {GPU: 1}, **HIGH))
    cluster.bound("urgent")
    # The Job goes on, and makes a replacement.
    until(lambda: names(cluster, bound=False))
    staying = {
        p["metadata"]["name"] for p in cluster.list("pods") if "deletionTimestamp" not in p["metadata"]
    }
    assert len(set(before) & staying) == 3
