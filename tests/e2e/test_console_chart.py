"""What the chart renders for the console and the visibility API. Only Helm runs here."""

import base64
import json
import shutil
import subprocess
from itertools import product

import pytest
import yaml

from kubeplace.advisor.rights import needed
from kubeplace.advisor.visibility_doctor import of_api_services
from kubeplace.sandbox.programs import find_programs
from tests.e2e.test_chart import CHART, rendered, template
from tests.e2e.test_gitops import BUNDLE, pod_specs

NAME = "kubeplace-console"
API = "APIService", "v1alpha1.visibility.kubeplace.io"
PAGES, VISIBILITY = "--set=console.enabled=true", "--set=visibility.enabled=true"


def with_tls(tls):
    return f"--set-json=visibility={json.dumps({'enabled': True, 'tls': tls})}"


def mounted(chart, flag):
    """Return the Secret that is in the folder which this flag names."""
    pod = pod_specs(chart)[NAME]
    (container,) = pod["containers"]
    (folder,) = (one.partition("=")[2] for one in container["args"] if one.startswith(f"{flag}="))
    (volume,) = (one["name"] for one in container["volumeMounts"] if one["mountPath"] == folder)
    return next(one["secret"]["secretName"] for one in pod["volumes"] if one["name"] == volume)


def test_both_are_off_by_default():
    assert [name for _, name in rendered() if "console" in name or "visibility" in name] == []


@pytest.mark.parametrize(
    ("flags", "ports"), [([PAGES], {8444}), ([VISIBILITY], {8445}), ([PAGES, VISIBILITY], {8444, 8445})]
)
def test_each_switch_opens_only_its_own_port(flags, ports):
    chart = rendered(*flags)
    (container,) = pod_specs(chart)[NAME]["containers"]
    named = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {named[port["targetPort"]] for port in chart["Service", NAME]["spec"]["ports"]} == ports
    admitted = {rule["ports"][0]["port"] for rule in chart["NetworkPolicy", NAME]["spec"]["ingress"]}
    assert admitted == {*ports, named["monitor"]}
    assert ("--no-pages" in container["args"]) == (8444 not in ports)
    in_kube_system = any(one["metadata"].get("namespace") == "kube-system" for one in chart.values())
    assert {"--visibility-port=8445" in container["args"], API in chart, in_kube_system} == {8445 in ports}


def test_the_account_only_watches_and_reviews():
    granted = {
        right
        for rule in rendered(PAGES, VISIBILITY)["ClusterRole", NAME]["rules"]
        for right in product(rule["verbs"], rule["resources"])
    }
    others = {right for right in granted if right[0] not in ("list", "watch")}
    assert others == {("create", "tokenreviews"), ("create", "subjectaccessreviews")}
    assert {resource for _, resource in granted}.isdisjoint({"*", "actionplans", "secrets", "configmaps"})
    assert {tuple(right.split()[::2]) for right in needed("console", {}, [])} <= granted


def test_the_api_server_verifies_every_certificate_that_it_can():
    assert rendered(VISIBILITY)[API]["spec"]["insecureSkipTLSVerify"]

    chart = rendered(with_tls({"secretName": "api", **BUNDLE}), PAGES, "--set=console.tls.secretName=pages")
    assert (mounted(chart, "--visibility-tls-dir"), mounted(chart, "--tls-dir")) == ("api", "pages")
    assert base64.b64decode(chart[API]["spec"]["caBundle"]).decode() == BUNDLE["caBundle"]
    assert "insecureSkipTLSVerify" not in chart[API]["spec"]

    chart = rendered(with_tls({"certManager": {"enabled": True}}), "-n", "system")
    injected = chart[API]["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    served = chart["Certificate", injected.removeprefix("system/")]["spec"]
    assert served["dnsNames"] == ["{name}.{namespace}.svc".format(**chart[API]["spec"]["service"])]
    assert mounted(chart, "--visibility-tls-dir") == served["secretName"]
    assert ("Issuer", served["issuerRef"]["name"]) in chart
    assert {"caBundle", "insecureSkipTLSVerify"}.isdisjoint(chart[API]["spec"])


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        (with_tls({"secretName": "api"}), "needs visibility.tls.caBundle"),
        (with_tls(BUNDLE), "needs visibility.tls.secretName"),
        (with_tls({"certManager": {"enabled": True}, **BUNDLE}), "the issuer that it belongs to"),
        (with_tls({"certManager": {"issuerRef": {"name": "a"}}}), "needs visibility.tls.certManager.enabled"),
        (f"{VISIBILITY},console.replicas=0", "blocks the deletion of every namespace"),
    ],
    ids=range(5),
)
def test_values_that_would_leave_the_api_down_are_refused(flag, cause):
    done = template(flag)
    assert (done.returncode, cause in done.stderr) == (1, True)


@pytest.mark.parametrize("flag", [PAGES, VISIBILITY])
def test_a_release_whose_values_are_older_gets_the_same_defaults(tmp_path, flag):
    """`helm upgrade --reuse-values` takes the former chart's values in place of this one's."""
    older = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    del values["console"], values["visibility"]
    (older / "values.yaml").write_text(yaml.safe_dump(values))
    helm = [find_programs(print) / "helm", "template", "kubeplace", older, "--kube-version=1.34.0", flag]
    assert subprocess.check_output(helm, text=True) == template(flag).stdout


def test_doctor_names_our_api_while_it_is_down_and_no_other():
    ours = rendered(VISIBILITY)[API]

    def problems(api_service, **available):
        status = {"conditions": [{"type": "Available", **available}]}
        return [one.problem for one in of_api_services([api_service | {"status": status}])]

    assert problems(ours, status="True") == []
    assert problems(ours, status="False", message="no endpoints") == [
        "it is not available, so no namespace can be deleted: no endpoints"
    ]
    assert problems(ours | {"metadata": {"name": "v1beta1.metrics.k8s.io"}}, status="False") == []
