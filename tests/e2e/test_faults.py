"""What production does to a scheduler."""

import os
import signal
from contextlib import contextmanager, suppress

import pytest
import requests

from tests.e2e.cluster import condition, until
from tests.forked import real_pid
from tests.manifests import GPU, MILLI, NVIDIA, allocation, node, pod


def pid_of(cluster, component):
    return int(until(cluster.folder.private(f"{component}.pid").read_text))


@contextmanager
def frozen(cluster, *components):
    """They answer nothing and see nothing meanwhile."""
    pids = [real_pid(pid_of(cluster, component)) for component in components]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def answers(request):
    with suppress(requests.RequestException):
        return request().ok


@contextmanager
def denial_of_bindings(cluster):
    if cluster.version() < 30:
        pytest.skip("ValidatingAdmissionPolicy is served from Kubernetes 1.30")
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    denial = {"expression": "object.metadata.name != 'denied'", "message": "not on my watch"}
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": [denial]},
        "ValidatingAdmissionPolicyBinding": {"policyName": "no-bindings", "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        manifest = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "no-bindings"},
        }
        cluster.kubectl("create", "-f", "-", stdin=manifest | {"spec": spec})
    try:
        yield
    finally:
        cluster.kubectl("delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "no-bindings")


def test_a_denied_binding_releases_its_claim(cluster):
    cluster.add_nodes(node("n", 1))
    with denial_of_bindings(cluster):
        late = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": "denied"},
            "target": {"name": "n"},
        }
        until(
            lambda: (
                "not on my watch" in cluster.call("POST", "pods", "denied/binding", late, dryRun="All").text
            )
        )
        cluster.create(pod("denied", {GPU: 1}))
        cluster.refused("denied", "not on my watch")
        until(lambda: not cluster.list("allocations"))
        cluster.create(pod("next", {GPU: 1}))
        assert cluster.bound("next") == ("n", ["n.gpu-0"])


def test_the_binding_of_a_killed_extender_is_refused_once_the_retry_has_begun(cluster):
    """The retry is refused for lack of room, so that the pod is still unbound when the late Binding comes."""
    cluster.add_nodes(node("n", 1), node("plain"))
    noted = cluster.create(pod("p", {GPU: 1}, schedulerName="nobody"))["metadata"]
    consumer = {"kind": "Pod", "name": "p", "uid": noted["uid"]}
    cluster.create(allocation(noted["uid"], ("n.gpu-0", "PGPU", 1), consumer=consumer, nodeName="n"))
    until(lambda: cluster.status_of("n.gpu-0.pgpu").get("used") == "1")
    retry = {"PodName": "p", "PodNamespace": cluster.namespace, "PodUID": noted["uid"]}
    assert "no longer fits" in cluster.verb("bind", retry | {"Node": "plain"})["Error"]

    metadata = {key: noted[key] for key in ("name", "uid", "resourceVersion")}
    late = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "n"}}
    assert cluster.call("POST", "pods", "p/binding", late).status_code == 409
    assert cluster.verb("bind", retry | {"Node": "n"}) == {"Error": ""}
    assert cluster.faults() == []


def test_garbage_labels_on_one_node_leave_the_others_usable(cluster):
    cluster.add_nodes(node("bad", labels={"nvidia.com/gpu.count": "lots"}), node("good", 1))
    until(lambda: condition(cluster.get("resourceproviders", "bad"), "Ready")["reason"] == "CardsUnreadable")
    assert "'lots' must be a whole number" in cluster.kubectl("describe", "node", "bad")
    cluster.create(pod("p", {GPU: 1}))
    assert cluster.bound("p") == ("good", ["good.gpu-0"])


def test_a_node_that_comes_back_with_fewer_cards_offers_only_those(cluster):
    cluster.add_nodes(node("n", 4))
    with frozen(cluster, "operator"):
        cluster.delete("nodes", "n")
        uid = cluster.create(node("n", 2))["metadata"]["uid"]

    def owners(plural):
        return [item["metadata"]["ownerReferences"][0]["uid"] for item in cluster.list(plural)]

    until(lambda: owners("resourceproviders") == [uid] * 3 and owners("inventories") == [uid] * 5)
    cluster.create(*(pod(f"p{i}", {GPU: 1}) for i in range(3)))
    until(lambda: len(cluster.decided()[0]) == 2)
    assert cluster.pods_by_card() == {"n.gpu-0": 1, "n.gpu-1": 1}


def test_an_inventory_below_its_usage_evicts_nothing_and_takes_nothing(cluster):
    cluster.add_nodes(node("n", 1))
    cluster.create(pod("held", {MILLI: 600}))
    cluster.bound("held")
    cluster.patch("inventories", "n.gpu-0.pgpu", {"spec": {"reserved": "500m"}})
    until(lambda: condition(cluster.get("inventories", "n.gpu-0.pgpu"), "OverCapacity"))
    cluster.create(pod("next", {MILLI: 1}))
    cluster.refused("next", "the most free is 0")
    assert "deletionTimestamp" not in cluster.get("pods", "held")["metadata"]


def test_deletions_during_a_restart_of_the_api_server_are_found(cluster):
    cluster.add_nodes(node("n", 2))
    cluster.create(
        allocation("vm", ("n.gpu-0", "PGPU", 1)), pod("old", {GPU: 1}, schedulerName="nobody", nodeName="n")
    )
    cluster.uses("old")
    with frozen(cluster, "extender", "operator"):
        former = pid_of(cluster, "kube-apiserver")
        os.kill(former, signal.SIGKILL)
        until(
            lambda: (
                pid_of(cluster, "kube-apiserver") != former
                and answers(lambda: cluster.call("GET", "allocations"))
            )
        )
        cluster.delete("allocations", "vm")
        cluster.delete("pods", "old", gracePeriodSeconds=0)
        # After a second restart, no watch can resume from before those deletions.
        former = pid_of(cluster, "kube-apiserver")
        os.kill(former, signal.SIGKILL)
        until(
            lambda: (
                pid_of(cluster, "kube-apiserver") != former
                and answers(lambda: cluster.call("GET", "allocations"))
            )
        )
    cluster.create(pod("both", {GPU: 2}))
    until(lambda: cluster.get("pods", "both")["spec"].get("nodeName"), 120)
    assert cluster.faults() == []
    assert "too old resource version" in cluster.folder.log("extender").read_text()


def test_without_kubeplace_other_pods_come_and_go(cluster):
    cluster.add_nodes(node("n", 2, mode=None))
    cluster.create(pod("ours", {NVIDIA: 1}))
    cluster.bound("ours")
    with frozen(cluster, "extender", "operator", "kubeplace-scheduler"):
        cluster.create(pod("foreign", {NVIDIA: 1}, schedulerName="default-scheduler"))
        until(lambda: {p["status"]["phase"] for p in cluster.list("pods")} == {"Running"})
        cluster.delete("pods", "foreign")
        until(lambda: [p["metadata"]["name"] for p in cluster.list("pods")] == ["ours"])


def test_deleting_all_allocations_frees_no_card(cluster):
    cluster.add_nodes(node("n", 2))
    cluster.create(pod("a", {GPU: 1}), pod("b", {GPU: 1}))
    _, (card,) = cluster.bound("a")
    cluster.bound("b")
    cluster.kubectl("delete", "alloc", "--all", "--wait=false")
    cluster.create(pod("c", {GPU: 1}))
    cluster.refused("c", "Not enough GPUs")
    cluster.delete("pods", "a")
    assert cluster.bound("c") == ("n", [card])
    assert cluster.faults() == []
