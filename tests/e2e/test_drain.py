"""`kubeplace drain`, with kube-scheduler and real controllers."""

import json

from tests.e2e.audits import hosts_of, run_on, workload
from tests.manifests import GPU, node, pod


def test_a_drained_node_takes_no_pod_until_it_is_uncordoned(cluster):
    cluster.add_nodes(node("a", 1), node("b", 1))
    run_on(cluster, "a", workload("web", {GPU: 1}))
    done = cluster.kubeplace("drain", "a", "--yes", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)["cordoned"]) == (0, ["a"]), done.stderr
    assert hosts_of(cluster, "web") == ["b"]
    cluster.create(pod("next", {GPU: 1}))
    cluster.refused("next", "unschedulable")
    assert cluster.kubeplace("drain", "a").returncode == 0
    cluster.kubectl("uncordon", "a")
    assert cluster.bound("next")[0] == "a"
