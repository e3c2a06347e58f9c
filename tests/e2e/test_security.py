import json
import shutil
import socket
import ssl
import subprocess
from contextlib import suppress

import pytest
import requests
import trustme

from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import scheduler_config, until
from tests.manifests import GPU, NVIDIA, allocation, command, node, pod


def test_a_user_who_may_only_create_pods_chooses_no_card(cluster):
    cluster.add_nodes(node("n", 3))
    cluster.kubectl("create", "rolebinding", "edit", "--clusterrole=edit", "--user=mallory")
    until(
        lambda: (
            subprocess.run(
                [
                    *cluster.kubectl_command,
                    "-n",
                    cluster.namespace,
                    "--as=mallory",
                    "auth",
                    "can-i",
                    "create",
                    "pods",
                ]
            ).returncode
            == 0
        )
    )
    cluster.create(allocation("vm", ("n", "VCPU", 1)))
    with pytest.raises(AssertionError, match="Forbidden"):
        cluster.kubectl("--as=mallory", "create", "-f", "-", stdin=allocation("mine", ("n.gpu-2", "PGPU", 1)))
    with pytest.raises(AssertionError, match="Forbidden"):
        cluster.kubectl(
            "--as=mallory", "patch", "alloc", "vm", "--type=merge", "-p", '{"spec": {"resources": []}}'
        )

    forged = {"kubeplace.io/cards": "n.gpu-2", "kubeplace.io/allocation": "mine"}
    cluster.kubectl("--as=mallory", "create", "-f", "-", stdin=pod("scheduled", {GPU: 1}, annotations=forged))
    assert cluster.bound("scheduled") == ("n", ["n.gpu-0"])
    pinned = pod("pinned", {NVIDIA: 1}, annotations=forged, nodeName="n")
    cluster.kubectl("--as=mallory", "create", "-f", "-", stdin=pinned)
    assert cluster.uses("pinned") == {("n.gpu-1", "PGPU"): 1}


def write_certificates(folder, server_authority, client_authority):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    issued = server_authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")
    client_authority.cert_pem.write_to_path(folder / "ca.crt")


def admitted(port, trusted, signer):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted.configure_trust(context)
    if signer:
        signer.issue_cert("scheduler").configure_cert(context)
    with (
        suppress(OSError),
        socket.create_connection(("127.0.0.1", port), timeout=10) as plain,
        context.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
    ):
        connection.sendall(b"GET /readyz HTTP/1.0\r\n\r\n")
        return b" 200 " in connection.recv(100)
    return False


def test_mutual_tls_with_rotation_and_a_real_scheduler(cluster, launch, tmp_path):
    old, new, port = trustme.CA(), trustme.CA(), reserved_port()
    write_certificates(tmp_path / "server", old, old)
    kubeconfig = cluster.folder.private("extender.kubeconfig")
    launch(
        command(
            "extender", f"--port={port}", f"--tls-dir={tmp_path / 'server'}", f"--kubeconfig={kubeconfig}"
        )
    )
    until(lambda: admitted(port, old, old))
    assert not admitted(port, old, None)
    assert not admitted(port, old, new)

    (tmp_path / "server" / "tls.key").write_text("half written")
    assert admitted(port, old, old)
    write_certificates(tmp_path / "server", new, new)
    assert admitted(port, new, new)
    assert not admitted(port, new, old)
    assert not admitted(port, new, None)

    write_certificates(tmp_path / "client", new, new)
    files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
    config = scheduler_config(cluster.folder, f"https://127.0.0.1:{port}", "theirs")
    tls = {key: str(tmp_path / "client" / name) for key, name in files.items()}
    config["extenders"][0] |= {"enableHTTPS": True, "tlsConfig": tls}
    (tmp_path / "config.json").write_text(json.dumps(config))
    program = cluster.folder.kubectl.resolve().with_name("kube-scheduler")
    launch([program, f"--config={tmp_path / 'config.json'}", "--secure-port=0"])
    cluster.add_nodes(node("n", 1))
    cluster.create(pod("p", {GPU: 1}, schedulerName="theirs"))
    assert cluster.bound("p") == ("n", ["n.gpu-0"])


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_metrics_off_loopback_need_a_permitted_token(cluster, extra_extender):
    """127.1 is 127.0.0.1 to the resolver, but is not recognised as loopback, so nothing is exposed here."""
    port = reserved_port()
    extra_extender("--monitor-host=127.1", f"--monitor-port={port}")

    def status(route, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return cluster.http.get(
            f"https://127.0.0.1:{port}/{route}", headers=headers, verify=False
        ).status_code

    cluster.kubectl("create", "serviceaccount", "prometheus")
    token = cluster.kubectl("create", "token", "prometheus").strip()
    assert [status("readyz"), status("metrics"), status("metrics", "wrong"), status("metrics", token)] == [
        200,
        401,
        401,
        403,
    ]
    account = f"--serviceaccount={cluster.namespace}:prometheus"
    cluster.kubectl(
        "create", "clusterrolebinding", cluster.namespace, "--clusterrole=kubeplace-sandbox-metrics", account
    )
    until(lambda: status("metrics", token) == 200)
    with pytest.raises(requests.ConnectionError):
        cluster.http.get(f"http://127.0.0.1:{port}/metrics")
