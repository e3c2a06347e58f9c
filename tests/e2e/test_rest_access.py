"""Who may call `kubeplace rest`, and what it makes of bad input."""

import json
from contextlib import suppress
from uuid import uuid4

import pytest
import requests
import trustme

from kubeplace.rest.routes import ROUTES
from kubeplace.sandbox.chart import NAMESPACE, RELEASE, account
from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import until
from tests.e2e.test_chart import rendered, template
from tests.manifests import MILLI, command, kubeplace, node, pod
from tests.rest.api import Api, claim, error_of

CALLS = [(route.method, route.path.format(uuid=uuid4(), name="CUSTOM_X")) for route in ROUTES]
ENABLED = "--set=rest.enabled=true", "--set=rest.tls.secretName=certificate"


@pytest.fixture
def newcomer(cluster, rest):
    return Api(rest.url, cluster.kubectl("create", "token", "default").strip())


def grant(cluster, role, *where):
    kind = "rolebinding" if where else "clusterrolebinding"
    subject = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", kind, cluster.namespace, f"--clusterrole={RELEASE}-{role}", subject, *where)


def test_every_route_but_discovery_needs_a_token_and_a_permission(rest, newcomer):
    for caller, status in ((Api(rest.url, None), 401), (Api(rest.url, "wrong"), 401), (newcomer, 403)):
        assert caller.get("/")["versions"][0]["max_version"] == "1.39"
        assert {call: error_of(caller.call(*call, {}))[0] for call in CALLS} == dict.fromkeys(CALLS, status)
    bearer = {"Authorization": f"Bearer {rest.token}"}
    assert Api(rest.url, None).call("GET", "/traits", headers=bearer).ok


def test_a_viewer_reads_everything_and_writes_nothing(cluster, newcomer):
    grant(cluster, "view")
    until(lambda: newcomer.call("GET", "/traits").ok)
    for method, path in CALLS:
        assert (newcomer.call(method, path, {}).status_code == 403) == (method != "GET"), (method, path)


def test_rights_in_the_consumers_namespace_claim_but_show_no_pod(cluster, rest, newcomer):
    cluster.add_nodes(node("a", 1))
    uid = cluster.create(pod("p", {MILLI: 100}))["metadata"]["uid"]
    until(lambda: rest.get(f"/allocations/{uid}")["allocations"])
    grant(cluster, "edit", "-n", NAMESPACE)
    pool = rest.provider("pool", DISK_GB=1)
    until(lambda: newcomer.claim(pool, DISK_GB=1).ok)
    assert newcomer.call("GET", f"/allocations/{uid}").status_code == 403
    assert newcomer.call("DELETE", f"/resource_providers/{pool}").status_code == 403
    can = "auth", "can-i", "--list", f"--as={account('rest')}"
    (line,) = (line for line in cluster.kubectl(*can).splitlines() if line.startswith("allocations"))
    assert line.endswith("[list watch]")


def test_bad_input_gets_placements_error_form(rest):
    pool = rest.provider("pool", DISK_GB=1)
    stock = f"/resource_providers/{pool}/inventories/DISK_GB"
    current = {"resource_provider_generation": 1, "total": 2}
    bodies = [
        b"{",
        b"[]",
        b"null",
        b'{"name": "\xff"}',
        b'{"name": "\\ud800"}',
        b"[" * 100_000,
        b'{"a": ' * 100_000,
    ]
    for route in ROUTES:
        if route.method in ("PUT", "POST") and not route.path.startswith(("/traits/", "/resource_classes/")):
            for data in bodies:
                response = rest.call(route.method, route.path.format(uuid=pool, name="DISK_GB"), data=data)
                assert error_of(response)[0] == 400, (route.path, data[:20])
    for status, method, path, body, headers in [
        (413, "POST", "/resource_providers", {"name": "x" * 2**20}, {}),
        (415, "POST", "/resource_providers", {"name": "x"}, {"Content-Type": "text/plain"}),
        (406, "GET", "/traits", None, {"OpenStack-API-Version": "placement 1.10"}),
        (400, "GET", "/traits", None, {"OpenStack-API-Version": "placement new"}),
        (405, "PATCH", "/traits", None, {}),
        (404, "GET", "/resource_providers/%00", None, {}),
        (400, "PUT", "/traits/CUSTOM_A%0A", None, {}),
        (400, "PUT", "/allocations/..%2Fx", claim(pool, DISK_GB=1), {}),
        (400, "PUT", f"/allocations/{uuid4()}", claim(pool, DISK_GB=10**30), {}),
        (400, "PUT", stock, current | {"allocation_ratio": 1e300}, {}),
        (400, "PUT", stock, current | {"allocation_ratio": 0}, {}),
        (400, "PUT", stock, current | {"allocation_ratio": 1.0001}, {}),
        (400, "GET", "/allocation_candidates?resources=DISK_GB:500m", None, {}),
        (400, "GET", "/allocation_candidates?resources=DISK_GB:" + "9" * 70_000, None, {}),
        (400, "GET", "/allocation_candidates?resources=DISK_GB:1&member_of=*", None, {}),
    ]:
        assert error_of(rest.call(method, path, body, headers=headers))[0] == status, (method, path[:80])
    assert rest.get(stock)["resource_provider_generation"] == 1


def test_off_loopback_it_needs_tls_and_with_a_folder_it_speaks_it(cluster, rest, launch, tmp_path):
    refused = cluster.kubeplace("rest", "--host=0.0.0.0")
    assert (refused.returncode, "--tls-dir" in refused.stderr) == (2, True)
    authority, port = trustme.CA(), reserved_port()
    authority.cert_pem.write_to_path(tmp_path / "authority")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    issued.private_key_pem.write_to_path(tmp_path / "tls.key")
    launch(
        command("rest", f"--port={port}", f"--tls-dir={tmp_path}", f"--kubeconfig={cluster.site.kubeconfig}")
    )
    api = Api(f"https://127.0.0.1:{port}", rest.token)
    api.http.verify = str(tmp_path / "authority")

    def answers():
        with suppress(requests.ConnectionError):
            return api.call("GET", "/traits").ok

    until(answers)


def test_the_chart_adds_it_only_when_asked_and_the_cluster_admits_it(cluster):
    assert not [name for _, name in rendered() if name == "kubeplace-rest"]
    assert "secretName" in template(ENABLED[0]).stderr
    objects = rendered(*ENABLED, f"--namespace={cluster.namespace}")
    ours = {kind: manifest for (kind, name), manifest in objects.items() if name == "kubeplace-rest"}
    assert {"ServiceAccount", "Service", "NetworkPolicy", "Role"} < ours.keys()
    assert '"port": 8778' in json.dumps(ours["NetworkPolicy"])
    cluster.kubectl("label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted")
    spec = ours["Deployment"]["spec"]["template"]["spec"]
    items = [*ours.values(), pod() | {"spec": spec}]
    cluster.kubectl(
        "create", "--dry-run=server", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": items}
    )
    assert "no kubeconfig" in kubeplace(*spec["containers"][0]["args"]).stderr
