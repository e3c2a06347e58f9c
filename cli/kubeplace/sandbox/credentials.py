"""Keys, tokens and kubeconfigs, made anew for each start."""

import base64
import secrets
from pathlib import Path

import trustme
import yaml

from kubeplace.sandbox.chart import NAMESPACE, RELEASE, account
from kubeplace.sandbox.files import Folder

# Where pods look for the API server.
API_SERVICE_IP = "10.96.0.1"
# The name in the certificate with which the API server calls aggregated APIs.
FRONT_PROXY = "front-proxy-client"
# kubeplace's own parts have the chart's accounts, so a permission that the chart lacks fails here too.
_ACCOUNTS = {
    "kubeplace-scheduler": "extender",
    "extender": "extender",
    "operator": "operator",
    "agent": "agent",
    "rest": "rest",
    "console": "console",
}
_USERS = ("admin", "kube-controller-manager", "default-scheduler", *_ACCOUNTS)


def write_credentials(folder: Folder, server: str) -> str:
    """Returns the administrator's token."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder.private("ca.crt"))
    _write(authority.issue_cert("127.0.0.1", "localhost", API_SERVICE_IP), folder.private("serving"))
    folder.private("visibility").mkdir(exist_ok=True)
    _write(authority.issue_cert(f"{RELEASE}-console.{NAMESPACE}.svc"), folder.private("visibility") / "tls")
    proxy_authority = trustme.CA()
    proxy_authority.cert_pem.write_to_path(folder.private("front-proxy-ca.crt"))
    _write(proxy_authority.issue_cert(FRONT_PROXY, common_name=FRONT_PROXY), folder.private("front-proxy"))
    trustme.CA().private_key_pem.write_to_path(folder.private("service-accounts.key"))

    tokens = {user: secrets.token_urlsafe() for user in _USERS}
    lines = [
        f"{token},{account(_ACCOUNTS[user])},{user},system:serviceaccounts\n"
        if user in _ACCOUNTS
        else f"{token},{user},{user},system:masters\n"
        for user, token in tokens.items()
    ]
    folder.private("tokens.csv").write_text("".join(lines))
    cluster = {
        "server": server,
        "certificate-authority-data": base64.b64encode(authority.cert_pem.bytes()).decode(),
    }
    for user, token in tokens.items():
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "kubeplace-sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [
                {"name": "kubeplace-sandbox", "context": {"cluster": "kubeplace-sandbox", "user": user}}
            ],
            "current-context": "kubeplace-sandbox",
        }
        target = kubeconfig_of(folder, user)
        target.touch(mode=0o600)
        target.write_text(yaml.safe_dump(config))
    return tokens["admin"]


def _write(issued: trustme.LeafCert, stem: Path) -> None:
    issued.cert_chain_pems[0].write_to_path(stem.with_suffix(".crt"))
    issued.private_key_pem.write_to_path(stem.with_suffix(".key"))


def kubeconfig_of(folder: Folder, user: str) -> Path:
    return folder.kubeconfig if user == "admin" else folder.private(f"{user}.kubeconfig")
