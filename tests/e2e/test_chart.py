"""The chart against the real API server. No kubelet runs its pods; the tests run their commands instead."""

import json
import re
import subprocess
from contextlib import suppress
from itertools import product

import pytest
import requests
import yaml

from kubeplace.advisor.rights import needed
from kubeplace.api.names import OUR_GROUPS
from kubeplace.sandbox.chart import chart_folder
from kubeplace.sandbox.components import reserved_port
from kubeplace.sandbox.control import running
from kubeplace.sandbox.programs import find_programs, installed
from kubeplace.workload.aliases import counted_resources
from kubeplace.workload.owners.kinds import DECLARED_KINDS, READERS
from tests.controllers.samples import TF_JOB
from tests.e2e.cluster import Cluster, Existing, until
from tests.manifests import NVIDIA, allocation, command, kubeplace, node, pod

CHART = chart_folder()
EVERYTHING = [f"--set=monitoring.{part}.enabled=true" for part in ("serviceMonitor", "rules", "dashboard")]
ALLOCATING = {"preFilter", "filter", "reserve", "preBind"}
SERVICE = ["--set=mode=service", "--set=extender.tls.secretName=certificates"]
CONSOLE = "--set=console.enabled=true,visibility.enabled=true"
API_SERVICE = "v1alpha1.visibility.kubeplace.io"


def template(*flags, release="kubeplace"):
    helm = [find_programs(print) / "helm", "template", release, CHART, "--kube-version=1.34.0", *flags]
    return subprocess.run(helm, capture_output=True, text=True)


def rendered(*flags, **options):
    done = template(*flags, **options)
    assert done.returncode == 0, done.stderr
    return {(m["kind"], m["metadata"]["name"]): m for m in yaml.load_all(done.stdout, yaml.CSafeLoader) if m}


@pytest.mark.parametrize("flags", [[], [*EVERYTHING, CONSOLE], SERVICE])
def test_it_lints_and_renders_the_same_every_time(flags):
    helm = [find_programs(print) / "helm", "lint", "--strict", "--kube-version=1.34.0", CHART, *flags]
    assert subprocess.run(helm).returncode == 0
    assert rendered(*flags) == rendered(*flags)


@pytest.mark.parametrize(
    ("flag", "image"),
    [
        ("--kube-version=v1.31.4-eks-2d5f260", "kube-scheduler:v1.31.4"),
        ("--kube-version=v1.30.5+k3s1", "kube-scheduler:v1.30.5"),
        ("--set=scheduler.image.tag=mine", "kube-scheduler:mine"),
    ],
)
def test_the_schedulers_image_follows_the_cluster(flag, image):
    containers = rendered(flag)["Deployment", "kubeplace-extender"]["spec"]["template"]["spec"]["containers"]
    assert containers[1]["image"].endswith(image)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--set=mode=both", "mode"),
        ("--set=replica=2", "replica"),
        (SERVICE[0], "secretName"),
        ("--set=gangs.heldShare=2", "heldShare"),
        (f"--set-json=gangs.kinds={json.dumps([TF_JOB | {'plural': '*'}])}", "plural"),
        ("--kube-version=1.28.0", "1.29"),
    ],
)
def test_bad_values_are_refused(flag, cause):
    done = template(flag)
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_the_scheduler_ignores_just_what_the_core_counts_or_refuses():
    config = yaml.safe_load(rendered()["ConfigMap", "kubeplace-scheduler"]["data"]["config.yaml"])
    ignored = config["profiles"][0]["pluginConfig"][0]["args"]
    assert ignored == {"ignoredResourceGroups": list(OUR_GROUPS), "ignoredResources": counted_resources()}, (
        "run `make crds`"
    )
    config = rendered(r"--set=requestNames.example\.com/share.means=share")[
        "ConfigMap", "kubeplace-scheduler"
    ]
    assert '"example.com/share"]' in config["data"]["config.yaml"]


@pytest.mark.parametrize(
    ("flags", "points"),
    [
        (["--kube-version=1.33.5"], set()),
        (["--kube-version=v1.34.1-eks-2d5f260"], ALLOCATING),
        (["--kube-version=1.35.0"], {*ALLOCATING, "score"}),
        (["--kube-version=1.37.0"], {*ALLOCATING, "score", "podGroupPostFilter"}),
        (["--kube-version=1.37.0", "--set=scheduler.image.tag=v1.36.3"], {*ALLOCATING, "score"}),
    ],
)
def test_the_stock_allocator_is_off_wherever_that_version_runs_it(flags, points):
    config = yaml.safe_load(rendered(*flags)["ConfigMap", "kubeplace-scheduler"]["data"]["config.yaml"])
    plugins = config["profiles"][0]["plugins"]
    off = {
        point
        for point, change in plugins.items()
        if {"DynamicResources", "*"} & {plugin["name"] for plugin in change["disabled"]}
    }
    assert off == {"postFilter", *points}


def test_the_servers_write_resource_claims_only_where_dra_is_served():
    def rights(server, version):
        rules = rendered(f"--kube-version={version}")["ClusterRole", f"kubeplace-{server}"]["rules"]
        return {right for rule in rules for right in product(rule["resources"], rule["verbs"])}

    claims = "resourceclaims", "resourceclaims/status", "resourceclaims/binding"
    undoing = {*product(claims, ("update", "patch")), ("resourceclaims", "delete")}
    assert rights("operator", "1.34.0") - rights("operator", "1.33.0") == undoing
    assert rights("extender", "1.34.0") - rights("extender", "1.33.0") == {
        *undoing,
        ("resourceclaims", "create"),
    }


def test_a_class_with_an_extended_resource_name_keeps_no_pod_off_a_managed_node(cluster):
    if isinstance(cluster.site, Existing) or cluster.version() < 34:
        pytest.skip("it needs the sandbox's gates")
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu.nvidia.com"}}
    assert cluster.create(kind | {"spec": {"extendedResourceName": NVIDIA}})["spec"]
    cluster.add_nodes(node("n", 1))
    cluster.create(pod("p", {NVIDIA: 1}))
    assert cluster.bound("p") == ("n", ["n.gpu-0"])


def test_only_its_switch_lets_the_operator_delete_pods():
    def deletes(*flags):
        rules = rendered(*flags)["ClusterRole", "kubeplace-operator"]["rules"]
        return any("pods" in rule["resources"] and "delete" in rule["verbs"] for rule in rules)

    assert not deletes(*EVERYTHING)
    assert deletes("--set=preemption.overrideDisruptionBudgets=true")


def test_both_servers_learn_the_declared_kinds_and_may_only_list_and_watch_owners():
    chart = rendered(f"--set-json=gangs.kinds={json.dumps([TF_JOB])}")
    kinds = {(reader.group, reader.plural) for reader in READERS.values()} | {("kubeflow.org", "tfjobs")}
    for name in ("kubeplace-extender", "kubeplace-operator"):
        granted = {
            (group, plural, verb)
            for rule in chart["ClusterRole", name]["rules"]
            for group, plural, verb in product(rule["apiGroups"], rule["resources"], rule["verbs"])
            if group in dict(kinds)
        }
        assert granted == {(*kind, verb) for kind in kinds for verb in ("list", "watch")}
        asked = {tuple(right.split()[1:]) for right in needed(name.removeprefix("kubeplace-"), {}, [])}
        assert kinds - asked == {("kubeflow.org", "tfjobs")}
        variables = chart["Deployment", name]["spec"]["template"]["spec"]["containers"][0]["env"]
        assert [json.loads(one["value"]) for one in variables if one["name"] == DECLARED_KINDS] == [[TF_JOB]]


@pytest.mark.parametrize(
    "flags",
    [
        ["--set=gangs.evictInferred=true,preemption.overrideDisruptionBudgets=true,queue.evictOverruns=true"],
        [*SERVICE, CONSOLE, "--set=console.prometheus=http://127.0.0.1:1,console.rackLabel=example.com/rack"],
    ],
)
def test_the_containers_arguments_are_understood(flags):
    for (kind, name), manifest in rendered(*flags).items():
        if kind in ("Deployment", "Job", "DaemonSet") and name != "kubeplace-gate":
            ours, *others = manifest["spec"]["template"]["spec"]["containers"]
            assert "no kubeconfig" in kubeplace(*ours["args"]).stderr
            for scheduler in others:
                program, *arguments = scheduler["command"]
                done = subprocess.run(
                    [find_programs(print) / program, *arguments, "--secure-port=0"], capture_output=True
                )
                assert b"/etc/kubeplace/config.yaml: no such file" in done.stderr


def test_alerts_and_panels_are_valid_and_use_real_metrics(cluster, launch, tmp_path):
    objects = rendered(*EVERYTHING)
    (group,) = objects["PrometheusRule", "kubeplace-alerts"]["spec"]["groups"]
    panels = json.loads(objects["ConfigMap", "kubeplace-dashboard"]["data"]["kubeplace.json"])["panels"]
    runbook = (CHART.parents[1] / "docs" / "troubleshooting.md").read_text()
    for rule in group["rules"]:
        assert rule["annotations"]["runbook_url"].endswith(f"#{rule['alert'].lower()}")
        assert f"### {rule['alert']}\n" in runbook
    group["rules"] += [
        {"record": f"panel{panel['id']}", "expr": panel["targets"][0]["expr"]} for panel in panels
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [group]}))
    targets = [url.removeprefix("http://") for url in (cluster.extender, cluster.operator)]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [{"job_name": "kubeplace", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{reserved_port()}"
    flags = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"
    launch([installed(["prometheus"]) / "prometheus", *flags, f"--web.listen-address={address}"])

    def alerts():
        with suppress(requests.RequestException):
            (evaluated,) = cluster.http.get(f"http://{address}/api/v1/rules").json()["data"]["groups"]
            if all(rule["health"] == "ok" for rule in evaluated["rules"]):
                return {rule["name"] for rule in evaluated["rules"] if rule.get("alerts")}
        return None

    cluster.add_nodes(node("n", 1))
    cluster.create(allocation("too-much", ("n.gpu-0", "PGPU", 2)))
    until(lambda: alerts() == {"KubeplaceOverCapacity"})

    exported = "".join(
        cluster.http.get(f"{url}/metrics").text for url in (cluster.extender, cluster.operator)
    )
    for name in re.findall(r"kubeplace_\w+", " ".join(rule["expr"] for rule in group["rules"])):
        assert re.search(rf"\b{name}\b", exported), name


def binds_with(kubeconfig, cluster, launch):
    port = reserved_port()
    extender = launch(command("extender", f"--port={port}", f"--kubeconfig={kubeconfig}"))
    uid = cluster.create(pod("theirs", schedulerName="theirs"))["metadata"]["uid"]
    body = {"PodName": "theirs", "PodNamespace": cluster.namespace, "PodUID": uid, "Node": "n"}

    def bound():
        with suppress(requests.ConnectionError):
            return cluster.verb("bind", body, f"http://127.0.0.1:{port}") == {"Error": ""}

    until(bound)
    extender.kill()


@pytest.mark.parametrize("version", [3, 4])
def test_install_upgrade_rollback_test_and_uninstall(tmp_path, launch, version):
    program = installed(["kubernetes-helm 3.*"]) / "helm" if version == 3 else find_programs(print) / "helm"
    with running(tmp_path) as folder:
        cluster = Cluster(folder, "kubeplace")
        helm = [program, f"--kubeconfig={folder.kubeconfig}", "-n", "kubeplace"]

        def run(*arguments):
            return subprocess.check_output([*helm, *arguments, "--timeout=90s"], text=True)

        def pods(component):
            label = "app.kubernetes.io/component"
            return [
                p for p in cluster.list("pods") if p["metadata"].get("labels", {}).get(label) == component
            ]

        def finish(name):
            until(lambda: (cluster.get("pods", name) or {}).get("status", {}).get("phase") == "Running")
            cluster.patch("pods", f"{name}/status", {"status": {"phase": "Succeeded"}})

        cluster.make_namespace(**{"pod-security.kubernetes.io/enforce": "restricted"})
        cluster.add_nodes(
            node("n", 1, mode=None, labels={"kubernetes.io/os": "linux", "kubernetes.io/hostname": "n"})
        )
        cluster.kubectl(
            "patch",
            "crd",
            "inventories.kubeplace.io",
            "--type=json",
            "-p",
            '[{"op": "remove", "path": "/spec/names/categories"}]',
        )
        # The sandbox has its own, and a cluster can have only one.
        cluster.kubectl("delete", "apiservice", API_SERVICE)
        run("install", "kubeplace", CHART, CONSOLE, "--take-ownership", "--wait")
        assert (len(pods("extender")), len(pods("operator")), len(pods("console"))) == (2, 1, 2)
        assert "categories" in cluster.kubectl("get", "crd", "inventories.kubeplace.io", "-o", "json")

        labelled = ["--set=podSecurity.labelNamespace=true", "--take-ownership"]
        if version == 4:
            labelled.append("--force-conflicts")
        assert "enableHTTPS: true" in run("upgrade", "kubeplace", CHART, *SERVICE, *labelled, "--wait")
        assert cluster.get("services", "kubeplace-extender")
        binds_with(cluster.kubeconfig_as("kubeplace-extender", tmp_path), Cluster(folder, "default"), launch)
        run("rollback", "kubeplace", "1", "--wait")
        assert not cluster.get("services", "kubeplace-extender")
        namespace = cluster.get("namespaces", "kubeplace")
        assert namespace["status"]["phase"] == "Active"
        assert namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"

        testing = launch([*helm, "test", "kubeplace"])
        until(lambda: pods("test"))
        assert cluster.bound("kubeplace-test") == ("n", [])
        assert pods("test")[0]["metadata"]["annotations"]["kubeplace.io/allocation"]
        finish("kubeplace-test")
        assert testing.wait(90) == 0

        # No pod here has an address, so the API is down, and Helm must uninstall in spite of that.
        assert f"apiservice/{API_SERVICE}" in cluster.kubeplace("doctor", "-o", "json").stdout
        (series,) = re.findall(r"aggregator_\w+{.+}", (CHART / "files" / "alerts.yaml").read_text())
        until(lambda: f"\n{series} 1\n" in cluster.kubectl("get", "--raw", "/metrics"))
        users = Cluster(folder, "default")
        users.create(pod("p", {NVIDIA: 1}))
        users.bound("p")
        uninstalling = launch([*helm, "uninstall", "kubeplace"])
        job = until(lambda: [p for p in cluster.list("pods") if "job-name" in p["metadata"]["labels"]])[0]
        as_the_job = cluster.kubeconfig_as(job["spec"]["serviceAccountName"], tmp_path)
        assert kubeplace(*job["spec"]["containers"][0]["args"], f"--kubeconfig={as_the_job}").returncode == 0
        finish(job["metadata"]["name"])
        assert uninstalling.wait(90) == 0
        assert "finalizers" not in users.allocation("p")["metadata"]
        until(lambda: not cluster.list("deployments"))
        kinds = "clusterroles,clusterrolebindings,rolebindings,apiservices"
        assert cluster.kubectl("get", kinds, "-A", "-l", "app.kubernetes.io/instance=kubeplace") == ""
