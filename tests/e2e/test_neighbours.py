"""Beside other tools: the admission rule, Kueue and ResourceQuota."""

import pytest
import requests

from kubeplace.sandbox.chart import NAMESPACE
from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import Cluster, until
from tests.e2e.definitions import foreign_kind
from tests.e2e.test_chart import rendered
from tests.e2e.test_faults import frozen
from tests.e2e.test_policy import EXAMPLES
from tests.e2e.test_sharing import HIGH, fill, member, names, quota
from tests.manifests import GPU, MILLI, NVIDIA, command, node, pod, policy
from tests.scheduling.test_trust import workload

pytestmark = pytest.mark.usefixtures("high_priority")


def test_the_examples_run(cluster):
    cluster.add_nodes(node("a", 4, memory=24000), node("b", 2, memory=24000))
    # Shares that race with the gang may take a card of each node, and leave it no room.
    cluster.kubectl("apply", "-f", EXAMPLES / "training.yaml")
    until(lambda: len(names(cluster)) == 2)
    cluster.kubectl("apply", "-f", EXAMPLES / "vllm.yaml", "-f", EXAMPLES / "notebook.yaml")
    until(lambda: len(names(cluster)) == 5 and not cluster.faults())
    assert sum(cluster.pods_by_card().values()) == 7


def test_shares_count_against_a_resource_quota_and_a_gated_pod_holds_nothing(cluster):
    cluster.add_nodes(node("n", 4))
    cluster.kubectl("apply", "-f", EXAMPLES / "resource-quota.yaml")
    until(lambda: cluster.get("resourcequotas", "gpus")["status"].get("used"))
    cluster.create(pod("gated", {MILLI: 500}, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}], **HIGH))
    fill(cluster, pod("half", {MILLI: 500}))
    assert len(cluster.list("allocations")) == 1
    for limits in ({MILLI: 1}, {NVIDIA: 1}):
        assert "exceeded quota" in cluster.try_create(pod("more", limits)).text
    cluster.patch("pods", "gated", {"spec": {"schedulingGates": []}})
    cluster.bound("gated")


def test_the_pods_that_kueue_has_admitted_are_left_to_it(cluster):
    def charged():
        return cluster.get("placementquotas", cluster.namespace).get("status", {}).get("summary")

    def admit(name, limits):
        uid = cluster.get("pods", name)["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}
        cluster.kubectl("create", "-f", "-", stdin=workload(name, limits, owner=owner))

    label = {"kueue.x-k8s.io/podset": "main"}
    cluster.add_nodes(node("n", 4))
    cluster.create(quota(cluster, limit=1))
    fill(cluster, pod("early", {GPU: 1}, labels=label))
    until(lambda: charged() == "GPUs 1/1")
    queued = member("g", 0, 1, {GPU: 2})
    queued["metadata"]["labels"] |= label
    cluster.create(queued)
    cluster.refused("g-0", "its whole gang")
    with foreign_kind(cluster, "kueue.x-k8s.io", "v1beta2", "Workload"):
        admit("g-0", {GPU: 2})
        cluster.bound("g-0")
        cluster.create(pod("pretender", {GPU: 1}, labels=label))
        cluster.refused("pretender", "Over quota by 1 card")
        cluster.delete("pods", "pretender")
        admit("early", {GPU: 1})
        until(lambda: charged() == "GPUs 0/1")
        cluster.patch("placementquotas", cluster.namespace, {"spec": quota(cluster, limit=9)["spec"]})
        cluster.create(pod("high", {GPU: 2}, **HIGH))
        cluster.refused("high", "asks for 2 on one node")
        # Gangs are heard after the pods that outrank them.
        fill(cluster, member("later", 0, 1, {"cpu": 1}))
        assert names(cluster) == ["early", "g-0", "later-0"]


def test_a_card_is_capped_and_kept_to_a_namespace_against_any_policy(cluster, other):
    cluster.add_nodes(node("n", 1))
    cluster.create(policy("careful", sharedCards={"maxPods": 2, "oneNamespace": True}))
    fill(cluster, pod("a", {MILLI: 100}, annotations={"kubeplace.io/policy": "careful"}))
    other.create(pod("stranger", {MILLI: 100}))
    other.refused("stranger", "kept to another namespace")
    fill(cluster, pod("b", {MILLI: 100}))
    cluster.create(pod("c", {MILLI: 100}))
    cluster.refused("c", "at their limit of pods")
    cluster.delete("pods", "a")
    cluster.bound("c")
    other.bound("stranger")


@pytest.fixture
def admission(cluster, launch, tmp_path):
    """The chart's rule, with its Service leading to a server on loopback. Yields that and its port."""
    name, port, system = "kubeplace-admission", reserved_port(), Cluster(cluster.site, NAMESPACE)
    rule = rendered("--set=admission.enabled=true", "-n", NAMESPACE)["MutatingWebhookConfiguration", name]
    # The sandbox's role is for the rule of its own release.
    rule["metadata"] = {"name": f"{NAMESPACE}-admission"}
    rule["webhooks"][0]["clientConfig"]["service"]["port"] = port
    spec = {"type": "ExternalName", "externalName": "localhost"}
    system.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    system.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": rule["metadata"]})
    cluster.kubectl("create", "-f", "-", stdin=rule)
    access = system.kubeconfig_as(rule["metadata"]["name"], tmp_path)
    yield (
        launch(
            command(
                "admission",
                f"--webhook={rule['metadata']['name']}",
                f"--port={port}",
                f"--kubeconfig={access}",
            )
        ),
        port,
    )
    cluster.kubectl("delete", "mutatingwebhookconfiguration", rule["metadata"]["name"])
    system.kubectl("delete", f"service/{name}", f"serviceaccount/{rule['metadata']['name']}")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_the_admission_rule_moves_labelled_namespaces_in_and_fails_open(cluster, other, admission):
    def plain(name="p", **spec):
        return pod(name, {NVIDIA: 1}, **{"schedulerName": "default-scheduler"} | spec)

    def scheduler_of(tenant, manifest):
        return tenant.call("POST", "pods", body=manifest, dryRun="All").json()["spec"]["schedulerName"]

    (server, port) = admission
    cluster.add_nodes(node("n", 2, mode="vendor"))
    cluster.kubectl("label", "namespace", cluster.namespace, "kubeplace.io/schedule=true")
    until(lambda: scheduler_of(cluster, plain()) == "kubeplace")
    assert scheduler_of(other, plain()) == scheduler_of(cluster, plain(nodeName="n")) == "default-scheduler"
    assert scheduler_of(cluster, plain(schedulerName="volcano")) == "volcano"
    with requests.Session() as stranger:
        stranger.trust_env = False
        assert stranger.post(f"https://127.0.0.1:{port}/guess", verify=False, timeout=10).status_code == 401

    server.kill()
    with frozen(cluster, "extender", "operator", "kubeplace-scheduler"):
        for tenant in (cluster, other):
            tenant.create(plain())
            until(lambda tenant=tenant: tenant.get("pods", "p")["status"]["phase"] == "Running")
