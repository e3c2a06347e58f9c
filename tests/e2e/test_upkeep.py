import json
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.cluster import until
from tests.e2e.test_faults import frozen
from tests.manifests import GPU, MILLI, NVIDIA, allocation, command, node, pod


def test_audit_finds_and_repairs(cluster):
    def kinds(done, key):
        return [finding["kind"] for finding in json.loads(done.stdout)[key]]

    cluster.add_nodes(node("n", 4))
    cluster.create(pod("gone", {GPU: 1}), pod("stays", {MILLI: 600}))
    _, (card,) = cluster.bound("stays")
    cluster.bound("gone")
    assert cluster.kubeplace("audit").returncode == 0
    with frozen(cluster, "operator"):
        cluster.delete("pods", "gone", gracePeriodSeconds=0)
        cluster.create(pod("foreign", {NVIDIA: 1}, schedulerName="nobody", nodeName="n"), node("new"))
        uid = cluster.create(pod("unbound", schedulerName="nobody"))["metadata"]["uid"]
        cluster.create(allocation(uid, consumer={"kind": "Pod", "name": "unbound", "uid": uid}, nodeName="n"))
        cluster.patch("inventories", f"{card}.pgpu", {"spec": {"reserved": "500m"}})
        done = cluster.kubeplace("audit", "-o", "json")
        assert done.returncode == 1
        assert kinds(done, "findings") == ["Leak", "MissingClaim", "NoProvider", "OverCapacity", "StaleClaim"]
        done = cluster.kubeplace("audit", "--repair", "-o", "json")
        assert (done.returncode, kinds(done, "findings"), len(kinds(done, "repaired"))) == (
            1,
            ["OverCapacity"],
            4,
        )
        assert {a["spec"]["consumer"]["name"] for a in cluster.list("allocations")} == {"stays", "foreign"}


def test_uninstall_check_lists_what_depends_on_us(cluster):
    assert cluster.kubeplace("uninstall", "--check").returncode == 0
    cluster.add_nodes(node("managed", 1), node("vendor", 1, mode=None))
    template = {"metadata": {"labels": {"app": "x"}}, "spec": pod(limits={MILLI: 100})["spec"]}
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec})
    cluster.create(pod("bare"), pod("foreign", schedulerName="default-scheduler"))
    until(lambda: len(cluster.list("pods")) == 3)
    done = cluster.kubeplace("uninstall", "--check")
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"deployment/{cluster.namespace}/x: schedulerName: kubeplace, kubeplace.io/gpu-milli",
        f"pod/{cluster.namespace}/bare: schedulerName: kubeplace",
        "node/managed: kubeplace.io/devices=managed",
    ]


def test_uninstall_check_passes_once_a_deployment_has_moved_away(cluster):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": pod()["spec"]}
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": template, "replicas": 0}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec})
    until(lambda: cluster.kubectl("get", "replicasets", "-o=name"))
    moved = {"spec": {"template": {"spec": {"schedulerName": "default-scheduler"}}}}
    cluster.patch("deployments", "x", moved)
    assert cluster.kubeplace("uninstall", "--check").stdout == ""


def test_metrics_follow_decisions(cluster, extra_extender):
    def scrape(url):
        families = text_string_to_metric_families(cluster.http.get(f"{url}/metrics").text)
        return {
            (s.name.removeprefix("kubeplace_"), *s.labels.values()): s.value
            for f in families
            for s in f.samples
        }

    cluster.add_nodes(node("n", 1))
    created = cluster.create(pod("p", {MILLI: 600}, schedulerName="nobody"))
    extender = extra_extender()
    cluster.verb("filter", {"Pod": created, "NodeNames": ["n"]}, extender)
    assert scrape(extender)["fitting_pod_wait_seconds",] > 0
    bind = {
        "PodName": "p",
        "PodNamespace": cluster.namespace,
        "PodUID": created["metadata"]["uid"],
        "Node": "n",
    }
    cluster.verb("bind", bind, extender)
    cluster.verb("filter", {"Pod": pod("next", {MILLI: 600}), "NodeNames": ["n"]}, extender)
    cluster.verb("prioritize", {}, extender)
    expected = {
        ("verb_seconds_count", "filter"): 2,
        ("verb_errors_total", "prioritize"): 1,
        ("binds_total", "bound"): 1,
        ("claims_total", "granted"): 1,
        ("rejections_total", "Insufficient"): 1,
        ("waiting_pods",): 1,
        ("fitting_pod_wait_seconds",): 0,
    }
    until(lambda: scrape(extender).items() >= expected.items())
    until(
        lambda: scrape(cluster.operator).items() >= {("capacity", "PGPU"): 1, ("used", "PGPU"): 0.6}.items()
    )


def test_one_operator_is_active_and_hands_over(cluster, tmp_path):
    lease = "kubeplace-sandbox/kubeplace-sandbox-operator"
    flags = (
        f"--lease={lease}",
        "--log-format=json",
        f"--kubeconfig={cluster.folder.private('operator.kubeconfig')}",
    )
    logs = [tmp_path / "first", tmp_path / "second"]

    def active():
        lines = [[json.loads(line) for line in log.read_text().split("\n")[:-1]] for log in logs]
        return [i for i, own in enumerate(lines) if any(line["message"] == "ready" for line in own)]

    replicas = []
    try:
        for log in logs:
            with log.open("w") as file:
                replicas.append(subprocess.Popen(command("operator", *flags), stderr=file))
        (leader,) = until(active)
        renewed = [
            "get",
            "lease",
            "-A",
            "-o",
            "jsonpath={.items[?(@.metadata.namespace=='kubeplace-sandbox')].spec.renewTime}",
        ]
        first = cluster.kubectl(*renewed)
        until(lambda: cluster.kubectl(*renewed) != first)
        assert active() == [leader]
        replicas[leader].terminate()
        assert replicas[leader].wait(60) == 0
        until(lambda: len(active()) == 2)
    finally:
        for replica in replicas:
            replica.kill()
            replica.wait()
