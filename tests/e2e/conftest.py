import json
import os
import secrets
import subprocess
from contextlib import ExitStack, suppress
from unittest.mock import patch

import pytest
import requests

from kubeplace.sandbox.chart import NAMESPACE
from kubeplace.sandbox.components import reserved_port
from kubeplace.sandbox.control import available_dra_gates, running
from kubeplace.workload.owners.kinds import DECLARED_KINDS, declare
from tests.controllers.samples import TF_JOB
from tests.e2e.cluster import Cluster, until
from tests.e2e.existing import borrowed
from tests.manifests import command, pod
from tests.rest.api import Api


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if kubeconfig := os.environ.get("KUBEPLACE_TEST_KUBECONFIG"):
        with borrowed(kubeconfig, tmp_path_factory.mktemp("existing")) as existing:
            yield existing
        return
    with ExitStack() as stack:
        # Commands that the tests run do not get this, and must learn it from the cluster.
        with patch.dict(os.environ, {DECLARED_KINDS: json.dumps([TF_JOB])}):
            sandbox = running(tmp_path_factory.mktemp("sandbox"), feature_gates=available_dra_gates())
            folder = stack.enter_context(sandbox)
        yield folder
    for server in ("extender", "operator", "rest", "console", "supervisor"):
        assert "Traceback" not in folder.log(server).read_text()


@pytest.fixture
def cluster(site):
    """An empty cluster and a new namespace. Clearing up also checks that no Allocation outlives its pod."""
    cluster = Cluster(site, f"test-{secrets.token_hex(4)}").make_namespace()
    yield cluster
    # A snapshot that the test took has declared the cluster's kinds in this process.
    declare("[]")
    cluster.clear()


@pytest.fixture
def high_priority(cluster):
    manifest = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "test-high"},
    }
    cluster.kubectl("apply", "-f", "-", stdin=manifest | {"value": 100})
    # Admission learns of the class through a watch.
    until(lambda: cluster.call("POST", "pods", body=pod(priorityClassName="test-high"), dryRun="All").ok)


@pytest.fixture
def other(cluster):
    """A second namespace."""
    second = Cluster(cluster.site, f"test-{secrets.token_hex(4)}").make_namespace()
    yield second
    second.delete("pods", gracePeriodSeconds=0)


@pytest.fixture
def rest(cluster):
    """The sandbox's Placement API as its administrator, once it has seen the last test's objects go."""
    endpoints = json.loads(cluster.folder.endpoints.read_text())
    api = Api(endpoints["rest"], endpoints["token"])
    until(lambda: api.call("GET", "/resource_providers").json() == {"resource_providers": []})
    until(lambda: not api.get("/traits?name=startswith:CUSTOM")["traits"])
    until(lambda: "CUSTOM" not in api.call("GET", "/resource_classes").text)
    yield api
    cluster.kubectl("delete", "allocations,customnames", "--all", "--wait=false", "-n", NAMESPACE)


@pytest.fixture
def launch():
    """Starts a process that ends with the test."""
    processes = []

    def start(arguments):
        processes.append(subprocess.Popen(arguments, stdout=subprocess.DEVNULL))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def extra_extender(cluster, launch):
    """Starts another replica, and returns its address once this probe answers."""

    def start(*flags, kubeconfig=None, probe="readyz"):
        port, kubeconfig = reserved_port(), kubeconfig or cluster.folder.private("extender.kubeconfig")
        launch(command("extender", f"--port={port}", f"--kubeconfig={kubeconfig}", *flags))

        def answers():
            with suppress(requests.ConnectionError):
                return cluster.http.get(f"http://127.0.0.1:{port}/{probe}", timeout=10).ok

        until(answers)
        return f"http://127.0.0.1:{port}"

    return start
