"""Installing as a GitOps team would: objects that nobody patches, Pod Security, and the published chart."""

import base64
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from itertools import product

import pytest
import requests
import trustme
import yaml

from kubeplace.advisor.rights import needed
from kubeplace.sandbox.components import reserved_port
from kubeplace.sandbox.programs import find_programs
from tests.e2e.cluster import until
from tests.e2e.test_chart import CHART, EVERYTHING, rendered, template
from tests.manifests import command, pod

PATH = "a1" * 24
AUTHORITY = trustme.CA()
ALL_SERVERS = [
    "--set=admission.enabled=true,rest.enabled=true,rest.tls.secretName=rest,cells={a}",
    "--set=autoscaling.enabled=true,optimiser.enabled=true,gpuOperator.enabled=true,quotaGuard.enabled=true",
    "--set=console.enabled=true,visibility.enabled=true",
]
LABELLED = "--set=podSecurity.labelNamespace=true"
RULE = "MutatingWebhookConfiguration", "kubeplace-admission-issued"
BUNDLE = {"caBundle": AUTHORITY.cert_pem.bytes().decode()}
FROM_SECRET = {"secretName": "mine", "secretPath": PATH, **BUNDLE}
FROM_CERT_MANAGER = {"certManager": {"enabled": True}, "secretPath": PATH}


def with_tls(tls):
    return f"--set-json=admission={json.dumps({'enabled': True, 'tls': tls})}"


def pod_specs(chart):
    """Maps the name of each object that makes pods to their spec."""
    specs = {
        name: one["spec"]["template"]["spec"]
        for (_, name), one in chart.items()
        if "template" in one.get("spec", {})
    }
    return specs | {name: one["spec"] for (kind, name), one in chart.items() if kind == "Pod"}


@pytest.mark.parametrize(
    ("tls", "writable"),
    [({}, {"mutatingwebhookconfigurations"}), (FROM_SECRET, set()), (FROM_CERT_MANAGER, set())],
)
def test_only_a_server_that_signs_for_itself_may_change_an_object_of_the_chart(tls, writable):
    chart = rendered(with_tls(tls), *ALL_SERVERS, *EVERYTHING, LABELLED)
    # The only Pod is that of `helm test`.
    plurals = {f"{kind.lower()}s".replace("cys", "cies").replace("sss", "sses") for kind, _ in chart} - {
        "pods"
    }
    changed = {
        resource
        for role in chart.values()
        for rule in role.get("rules", ())
        for resource, verb in product(rule.get("resources", ()), rule["verbs"])
        if verb not in ("get", "list", "watch")
    }
    assert changed & {"*", *plurals} == writable


@pytest.mark.parametrize(
    ("tls", "cause"),
    [
        (FROM_SECRET | {"secretPath": ""}, "openssl rand"),
        (FROM_SECRET | {"secretPath": "short"}, "secretPath"),
        (FROM_SECRET | {"caBundle": ""}, "needs admission.tls.caBundle"),
        (FROM_SECRET | {"caBundle": base64.b64encode(AUTHORITY.cert_pem.bytes()).decode()}, "caBundle"),
        (FROM_SECRET | {"secretName": ""}, "need admission.tls.secretName"),
        (FROM_CERT_MANAGER | BUNDLE, "the issuer that it belongs to"),
        ({"certManager": {"issuerRef": {"name": "ours"}}}, "needs admission.tls.certManager.enabled"),
    ],
    ids=range(7),
)
def test_half_a_way_to_a_certificate_is_refused(tls, cause):
    done = template(with_tls(tls))
    assert (done.returncode, cause in done.stderr) == (1, True)


def test_cert_manager_is_asked_for_the_certificate_that_the_server_mounts():
    chart = rendered(with_tls(FROM_CERT_MANAGER), "-n", "system")
    injected = chart[RULE]["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    served = chart["Certificate", injected.removeprefix("system/")]["spec"]
    assert served["dnsNames"] == ["kubeplace-admission.system.svc"]
    volumes = pod_specs(chart)["kubeplace-admission"]["volumes"]
    assert {"name": "tls", "secret": {"secretName": served["secretName"]}} in volumes
    authority = chart["Certificate", "kubeplace-admission-ca"]["spec"]
    assert chart["Issuer", served["issuerRef"]["name"]]["spec"]["ca"]["secretName"] == authority["secretName"]
    assert chart["Issuer", authority["issuerRef"]["name"]]["spec"] == {"selfSigned": {}}


def test_with_an_issuer_and_its_bundle_cert_manager_injects_nothing():
    issuer = {"kind": "ClusterIssuer", "name": "internal"}
    chart = rendered(
        with_tls({"certManager": {"enabled": True, "issuerRef": issuer}, "secretPath": PATH} | BUNDLE)
    )
    (certificate,) = (one for one in chart.values() if one["apiVersion"] == "cert-manager.io/v1")
    assert certificate["spec"]["issuerRef"] == issuer
    assert "annotations" not in chart[RULE]["metadata"]


def test_the_api_server_calls_a_server_whose_secret_is_renewed_and_nothing_is_patched(
    cluster, other, launch, tmp_path
):
    name, port, monitor = "kubeplace-admission", reserved_port(), reserved_port()
    host_name = f"{name}.{other.namespace}.svc"
    chart = rendered(with_tls(FROM_SECRET), "-n", other.namespace)
    chart[RULE]["webhooks"][0]["clientConfig"]["service"]["port"] = port
    chart["Service", name]["spec"] = {"type": "ExternalName", "externalName": "localhost"}
    kinds = "Service", "ServiceAccount", "ClusterRole", "ClusterRoleBinding"
    objects = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [chart[RULE], *(chart[kind, name] for kind in kinds)],
    }

    def mount(issued):
        issued.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
        issued.private_key_pem.write_to_path(tmp_path / "tls.key")

    def readiness():
        with suppress(requests.ConnectionError):
            return cluster.http.get(f"http://127.0.0.1:{monitor}/readyz", timeout=10).text
        return ""

    def scheduler():
        plain = pod(schedulerName="default-scheduler")
        return cluster.call("POST", "pods", body=plain, dryRun="All").json()["spec"]["schedulerName"]

    def status(path):
        # The certificate is not for this address.
        return cluster.http.post(f"https://127.0.0.1:{port}/{path}", verify=False, timeout=10).status_code

    other.kubectl("create", "-f", "-", stdin=objects)
    try:
        applied = other.kubectl("get", *RULE, "-o", "json")
        cluster.patch(
            "namespaces", cluster.namespace, {"metadata": {"labels": {"kubeplace.io/schedule": "true"}}}
        )
        access = f"--kubeconfig={other.kubeconfig_as(name, tmp_path)}"
        mount(trustme.CA().issue_cert(host_name))
        here = f"--tls-dir={tmp_path}", "--host=127.0.0.1", "--monitor-host=127.0.0.1"
        (container,) = pod_specs(chart)[name]["containers"]
        launch(command(*container["args"], *here, f"--port={port}", f"--monitor-port={monitor}", access))
        until(lambda: "does not vouch" in readiness())
        assert scheduler() == "default-scheduler"

        mount(AUTHORITY.issue_cert("another.svc"))
        until(lambda: "Hostname mismatch" in readiness())
        mount(AUTHORITY.issue_cert(host_name))
        until(lambda: scheduler() == "kubeplace")
        until(lambda: readiness() == "ok\n")
        with pytest.warns(match="Unverified HTTPS"):
            assert (status("guess"), status(PATH)) == (401, 400)
        assert other.kubectl("get", *RULE, "-o", "json") == applied
    finally:
        other.kubectl("delete", "-f", "-", "--wait=false", stdin=objects)


def test_pod_security_admits_every_pod_once_the_chart_has_labelled_its_namespace(other):
    def label(chart):
        other.kubectl(
            "apply",
            "--server-side",
            "--force-conflicts",
            "-f",
            "-",
            stdin=chart["Namespace", other.namespace],
        )

    def refused():
        return {name for name, spec in pod_specs(full).items() if violates(spec)}

    def violates(spec):
        manifest = pod() | {"spec": spec | {"serviceAccountName": "default", "priorityClassName": ""}}
        response = other.call("POST", "pods", body=manifest, dryRun="All")
        assert response.ok or "violates PodSecurity" in response.text, response.text
        return not response.ok

    flags = with_tls(FROM_SECRET), *ALL_SERVERS, LABELLED, "-n", other.namespace
    full = rendered(*flags)
    assert {"kubeplace-test", "kubeplace-uninstall", "kubeplace-extender-a"} < set(pod_specs(full))
    label(rendered(*flags, "--set=agent.enabled=false"))
    until(lambda: refused() == {"kubeplace-agent", "kubeplace-gate"})
    label(full)
    until(lambda: not refused())


def test_the_released_chart_points_at_the_released_image(tmp_path):
    workflow = yaml.safe_load((CHART.parents[1] / ".github/workflows/release.yaml").read_text())
    steps = {step.get("id"): step for step in workflow["jobs"]["publish"]["steps"]}
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    shutil.copytree(CHART, tmp_path / "charts/kubeplace")
    shutil.copy(CHART.parents[1] / "pyproject.toml", tmp_path)
    programs = find_programs(print)

    def package(tag):
        variables = {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "GITHUB_REPOSITORY_OWNER": "Some-Team",
            "GITHUB_REF_NAME": tag,
            "GITHUB_OUTPUT": "output",
        }
        script = ["bash", "-e", "-c", steps["package"]["run"]]
        return subprocess.run(script, cwd=tmp_path, env=variables, capture_output=True, text=True)

    wrong = package("v99.0.0")
    assert (wrong.returncode, "99.0.0" in wrong.stdout) == (1, True)
    assert package(f"v{version}").returncode == 0
    outputs = dict(line.split("=") for line in (tmp_path / "output").read_text().splitlines())
    assert outputs["image"] == f"ghcr.io/some-team/kubeplace:{version}"
    helm = [programs / "helm", "template", tmp_path / outputs["chart"], "--kube-version=1.34.0", *ALL_SERVERS]
    images = set(re.findall(r'image: "?([^"\s]+)', subprocess.check_output(helm, text=True)))
    assert images == {outputs["image"], "registry.k8s.io/kube-scheduler:v1.34.0"}


@pytest.mark.parametrize(("tls", "verb"), [({}, "patch"), (FROM_SECRET, "get")])
def test_doctor_asks_for_no_more_than_the_admission_server_needs(tls, verb):
    deployment = rendered(with_tls(tls), "-n", "system")["Deployment", "kubeplace-admission"]
    rights = needed("admission", {"namespace": "system", "name": "kubeplace-admission"}, [deployment])
    assert [right.split()[0] for right in rights if "mutatingwebhook" in right] == [verb]
