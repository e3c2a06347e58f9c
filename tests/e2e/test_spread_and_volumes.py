"""Pods with a zone spread or a volume preempt, are explained and are moved."""

import json

import yaml

from tests.e2e.audits import applied, hosts_of, run_on, workload
from tests.e2e.cluster import until
from tests.manifests import GPU, node, pod


def explained(cluster, name, *flags):
    done = cluster.kubeplace("explain", name, "-n", cluster.namespace, "-o", "json", *flags)
    return done.stdout and json.loads(done.stdout)


def test_a_pod_with_a_zone_spread_preempts_one_pod(cluster, test_data):
    given = list(yaml.safe_load_all((test_data / "cases/spread-preempts.yaml").read_text()))
    cluster.add_nodes(*(item for item in given if item["kind"] == "Node"))
    classes = [item for item in given if item["kind"] == "PriorityClass"]
    cluster.kubectl("apply", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": classes})
    for one in (item for item in given if item["kind"] == "Pod"):
        # Admission learns of the classes through a watch.
        until(lambda one=one: cluster.try_create(one).ok)
        cluster.bound(one["metadata"]["name"])
    assert len(cluster.list("pods")) == 2
    cluster.kubectl("delete", "priorityclasses", *(item["metadata"]["name"] for item in classes))


def test_a_pod_with_a_zone_spread_is_explained_and_moved(cluster):
    cluster.add_nodes(
        *(node(name, 1, labels={"zone": zone}) for name, zone in zip("abc", "121", strict=True))
    )
    spread = {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    run_on(cluster, "a", workload("web", {GPU: 1}, topologySpreadConstraints=[spread]))
    run_on(cluster, "b", workload("other", {GPU: 1}))
    cluster.create(pod("second", {GPU: 1}, labels={"app": "web"}, topologySpreadConstraints=[spread]))
    cluster.refused("second", "topology spread")
    found = explained(cluster, "second")
    assert (found["funnel"][0]["rule"], found["funnel"][0]["removed"]) == ("TopologySpread", 2)
    assert (found["fitsOn"], found["unchecked"]) == (0, [])
    cluster.delete("pods", "second")
    applied(cluster, "maintenance", providers=["a"])
    assert hosts_of(cluster, "web") == ["c"]


def test_volumes_are_named_as_unchecked_for_a_user_who_may_not_list_them(cluster, tmp_path):
    cluster.add_nodes(node("a", 1))
    cluster.create(
        pod("p", {GPU: 1}, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    )
    cluster.refused("p", "not found")
    assert explained(cluster, "p")["funnel"][0]["reason"] == "The PersistentVolumeClaim data does not exist"
    name, account = cluster.namespace, f"--serviceaccount={cluster.namespace}:default"
    rules = [
        {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list"]},
        {"apiGroups": ["kubeplace.io"], "resources": ["*"], "verbs": ["get", "list"]},
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}
    cluster.kubectl("create", "-f", "-", stdin=role | {"rules": rules})
    cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
    access = f"--kubeconfig={cluster.kubeconfig_as('default', tmp_path)}"
    found = until(lambda: explained(cluster, "p", access))
    assert (found["fitsOn"], found["unchecked"]) == (1, ["volumes"])
    cluster.kubectl("delete", "clusterrole,clusterrolebinding", name)
