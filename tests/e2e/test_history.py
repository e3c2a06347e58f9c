"""History and budgets, with the real API server and kube-scheduler."""

import json
import os
import signal

from tests.e2e.cluster import until
from tests.e2e.test_faults import pid_of
from tests.manifests import GPU, node, pod, resource


def test_a_spent_budget_holds_work_back_until_it_is_raised_and_the_use_is_on_record(cluster):
    def entries(hours):
        return [{"resourceClass": "PGPU", "budget": {"hours": hours, "period": "30d"}}]

    cluster.add_nodes(node("n", 8, model="T4"))
    cluster.create(
        resource("PlacementQuota", "lab", namespaces=[cluster.namespace], resources=entries(0.002))
    )
    cluster.create(pod("first", {GPU: 4}))
    cluster.bound("first")
    until(lambda: "card-hours spent until" in cluster.kubectl("get", "pq"))
    cluster.create(pod("next", {GPU: 1}))
    until(lambda: "Budget spent" in str(cluster.get("pods", "next")["status"]))
    assert "of its 0.002 card-hours" in cluster.kubeplace("explain", "next", "-n", cluster.namespace).stdout
    cluster.patch("placementquotas", "lab", {"spec": {"resources": entries(5000)}})
    cluster.bound("next")

    # A new operator counts on from the records, and writes them within seconds.
    os.kill(pid_of(cluster, "operator"), signal.SIGKILL)
    until(lambda: cluster.namespace in cluster.kubectl("get", "usagerecords", "-o", "json"))
    used = json.loads(
        cluster.kubeplace("usage", "--since", "7d", "-n", cluster.namespace, "-o", "json").stdout
    )
    assert [row["quota"] for row in used["quota"]] == ["lab"]
    assert [row["model"] for row in used["model"]] == ["T4"]
    assert 0.002 <= used["cardHours"] < 1
    assert "CARD-HOURS" in cluster.kubeplace("usage", "--since", "1h").stdout
