"""What a policy takes from outside: plugins, Prometheus and metrics.k8s.io."""

import sys
import threading
import tomllib
from contextlib import contextmanager

import pytest

from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import until
from tests.e2e.prometheus import scraping, serving
from tests.e2e.test_faults import answers
from tests.e2e.test_policy import EXAMPLES, POLICY, host_of, set_policy
from tests.manifests import allocation, node, pod

BROKEN = """
import os
def raises(**_): raise KeyError("no such rack")
def hangs(**_):
    while True: pass
def exits(**_): os._exit(1)
def nonsense(**_): return {"refused": ["a"]}
def stranger(**_): return {"refused": {"z": "no"}}
def refuses(nodes, **_): print("chatter"); return {"refused": {nodes[0]["name"]: "too\\nwarm"}}
"""


@pytest.fixture
def with_plugins(extra_extender, monkeypatch, tmp_path):
    """An extender that has the example's package and the broken ones installed."""
    example = EXAMPLES / "plugins" / "locality"
    points = tomllib.loads((example / "pyproject.toml").read_text())["project"]["entry-points"][
        "kubeplace.plugins"
    ]
    points |= {
        name: f"broken:{name}" for name in ("raises", "hangs", "exits", "nonsense", "stranger", "refuses")
    }
    (tmp_path / "broken.py").write_text(BROKEN)
    (tmp_path / "some-1.dist-info").mkdir()
    (tmp_path / "some-1.dist-info" / "METADATA").write_text("Name: some\nVersion: 1\n")
    lines = ["[kubeplace.plugins]", *(f"{name} = {target}" for name, target in points.items())]
    (tmp_path / "some-1.dist-info" / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{example}")
    return lambda: extra_extender("--best-node-only")


def offered(cluster, extender=None, **annotations):
    return cluster.verb("filter", {"Pod": pod(annotations=annotations), "NodeNames": ["a", "b"]}, extender)


def test_the_locality_example(cluster, with_plugins):
    cluster.add_nodes(node("a"), node("b", labels={"cache.example.com/imagenet": "150"}))
    set_policy(
        cluster,
        weighers=[
            {"name": "locality", "multiplier": 2, "plugin": {"entryPoint": "locality", "timeoutSeconds": 5}}
        ],
    )
    extender = with_plugins()
    assert offered(cluster, extender)["NodeNames"] == ["a"]
    assert offered(cluster, extender, **{"example.com/datasets": "coco, imagenet"})["NodeNames"] == ["b"]


def test_the_forecast_example_avoids_a_node_that_is_filling_up(cluster, launch):
    port = reserved_port()
    launch([sys.executable, EXAMPLES / "plugins" / "forecast.py", str(port)])
    url = f"http://127.0.0.1:{port}"
    until(lambda: answers(lambda: cluster.http.post(url, json={"args": {}, "nodes": []})))
    cluster.add_nodes(node("a"), node("b"))
    cluster.create(allocation("steady", ("b", "VCPU", 32)))
    plugin = {"url": url, "timeoutSeconds": 5}
    set_policy(cluster, preset="none", weighers=[{"name": "forecast", "multiplier": -1, "plugin": plugin}])
    assert [host_of(cluster, name, {"cpu": 20}) for name in ("first", "second")] == ["a", "b"]


def test_a_broken_plugin_is_named_and_stops_no_other_pod(cluster, with_plugins):
    never = threading.Event()
    replies = {"/error": (500, "oops"), "/page": (200, "<html>"), "/empty": (200, "{}")}
    with serving(lambda path: replies.get(path) or (never.wait() and (200, ""))) as address:
        cases = {
            "raises": "failed: KeyError: 'no such rack'",
            "hangs": "failed: no answer within 2 s",
            "exits": "failed: its process ended",
            "nonsense": "failed: Expected `object | null`, got `array`",
            "stranger": "failed: its answer names z",
            "absent": "failed: LookupError: no installed package",
            "refuses": "too warm",
        }
        plugins = {name: {"entryPoint": name} for name in cases}
        cases |= {"error": "failed: status 500: oops", "page": "failed: JSON is malformed"}
        cases |= {"empty": "failed: its answer has no refused", "silent": "failed: no answer within 2 s"}
        cluster.add_nodes(node("a"), node("b"))
        for name in cases:
            plugin = plugins.get(name, {"url": f"http://{address}/{name}"}) | {"timeoutSeconds": 2}
            set_policy(cluster, name, filters=[{"name": name, "plugin": plugin}])
        set_policy(
            cluster, "lenient", filters=[{"name": "x", "plugin": plugins["raises"] | {"onFailure": "Ignore"}}]
        )
        set_policy(cluster, "weighed", weighers=[{"name": "x", "plugin": plugins["raises"]}])
        set_policy(
            cluster, "strict", weighers=[{"name": "x", "plugin": plugins["raises"] | {"onFailure": "Refuse"}}]
        )
        extender = with_plugins()
        for name, words in cases.items():
            reply = offered(cluster, extender, **{POLICY: name})
            assert f"Plugin {name}: {words}" in reply["FailedAndUnresolvableNodes"]["a"]
            assert offered(cluster, extender)["NodeNames"]
        passed = [
            offered(cluster, extender, **{POLICY: name})["NodeNames"]
            for name in ("lenient", "weighed", "strict")
        ]
        assert list(map(len, passed)) == [1, 1, 0]

        cluster.create(pod("stuck", annotations={POLICY: "silent"}))
        cluster.refused("stuck", "Plugin silent: failed")
        assert host_of(cluster, "other", {"cpu": 1})
        never.set()


def test_a_real_prometheus_steers_pods_until_its_values_are_stale(cluster, launch, tmp_path):
    loads = {"a": 90, "b": 20}
    with serving(lambda _: (200, "".join(f'load{{host="{n}"}} {v}\n' for n, v in loads.items()))) as exporter:
        server, url = scraping(exporter, launch, tmp_path)
        cluster.add_nodes(node("a"), node("b"))
        metric = {"name": "load", "prometheus": url, "query": "load", "nodeLabel": "host"}
        metric |= {"ratio": -1, "max": 95, "intervalSeconds": 0.2, "maxAgeSeconds": 5}
        set_policy(cluster, metrics=[metric], filters=[{"name": "Metrics"}], weighers=[{"name": "Metrics"}])
        assert host_of(cluster, "first", {"cpu": 1}) == "b"
        loads["b"] = 99
        until(lambda: "above its limit of 95: at least 99" in offered(cluster)["FailedNodes"].get("b", ""))
        assert host_of(cluster, "second", {"cpu": 1}) == "a"
        server.kill()
        until(lambda: not offered(cluster)["NodeNames"])
        cluster.create(pod("third"))
        cluster.refused("third", "2 Host has no fresh value of the metric load")


@contextmanager
def node_metrics(cluster, **cpus):
    """No metrics-server has machines to read here, so the API server serves its kind as a custom resource."""
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": "nodes.metrics.k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": "metrics.k8s.io",
            "scope": "Cluster",
            "names": {"kind": "NodeMetrics", "plural": "nodes"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": anything}],
        },
    }
    cluster.kubectl("create", "-f", "-", stdin=definition)
    cluster.kubectl("wait", "--for=condition=Established", "crd/nodes.metrics.k8s.io")
    try:
        for name, cpu in cpus.items():
            usage = {"metadata": {"name": name}, "usage": {"cpu": cpu, "memory": "1024Ki"}}
            manifest = {"apiVersion": "metrics.k8s.io/v1beta1", "kind": "NodeMetrics"} | usage
            cluster.kubectl(
                "create", "--raw", "/apis/metrics.k8s.io/v1beta1/nodes", "-f", "-", stdin=manifest
            )
        yield
    finally:
        cluster.kubectl("delete", "crd/nodes.metrics.k8s.io")


def test_usage_from_the_metrics_api(cluster):
    with node_metrics(cluster, a="57600000000n", b="250m"):
        cluster.add_nodes(node("a"), node("b"))
        metric = {"name": "cpu", "resource": "cpu", "max": 80, "intervalSeconds": 0.2}
        set_policy(cluster, metrics=[metric], filters=[{"name": "Metrics"}])
        until(
            lambda: (
                offered(cluster)["FailedNodes"] == {"a": "Metric cpu is above its limit of 80: at least 90"}
            )
        )
