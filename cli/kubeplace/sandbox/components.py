"""The command line and the health address of each process in a sandbox."""

import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from kubeplace.api.names import Json
from kubeplace.sandbox.chart import NAMESPACE
from kubeplace.sandbox.credentials import FRONT_PROXY, kubeconfig_of
from kubeplace.sandbox.files import Folder
from kubeplace.sandbox.gates import NO_GATES, Gates, gate_flags

_PORTS = (
    "etcd",
    "etcd-peer",
    "api",
    "controllers",
    "default-scheduler",
    "kubeplace-scheduler",
    "extender",
    "operator",
    "rest",
    "rest-monitor",
    "console",
    "console-monitor",
    "visibility",
)


def reserved_port() -> int:
    """Return a free port that for a minute goes only to a server that asks for it by number.

    A port that is merely closed can go to any other process before ours has started. So a connection to it is
    left in TIME_WAIT, which is the state of the side that closes first.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Component:
    name: str
    command: list[str]
    health: str


class Components:
    def __init__(self, folder: Folder, programs: Path, feature_gates: Gates = NO_GATES) -> None:
        self._folder, self._programs, self._gates = folder, programs, feature_gates
        self._ports = {name: reserved_port() for name in _PORTS}

    def port(self, name: str) -> int:
        return int(self._ports[name])

    def url(self, name: str, scheme: str = "http") -> str:
        return f"{scheme}://127.0.0.1:{self._ports[name]}"

    def etcd(self) -> Component:
        client, peer = self.url("etcd"), self.url("etcd-peer")
        flags = {
            "data-dir": self._folder.etcd,
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            # Killing a process loses nothing by this; only a crash of the machine can.
            "unsafe-no-fsync": "true",
        }
        return Component("etcd", self._command("etcd", flags), f"{client}/health")

    def api_server(self, *, real_pods: bool) -> Component:
        key = self._folder.private("service-accounts.key")
        flags = self._serving("api") | {
            "etcd-servers": self.url("etcd"),
            "advertise-address": "127.0.0.1",
            "token-auth-file": self._folder.private("tokens.csv"),
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-cluster-ip-range": "10.96.0.0/16",
            "endpoint-reconciler-type": "none",
            "kubelet-preferred-address-types": "InternalIP",
            "proxy-client-cert-file": self._folder.private("front-proxy.crt"),
            "proxy-client-key-file": self._folder.private("front-proxy.key"),
            "requestheader-client-ca-file": self._folder.private("front-proxy-ca.crt"),
            "requestheader-allowed-names": FRONT_PROXY,
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            # Nothing would lift a new Node's taint, and a pod that never runs need not wait for its account.
            "disable-admission-plugins": "TaintNodesByCondition" + ("" if real_pods else ",ServiceAccount"),
        }
        health = f"{self.url('api', 'https')}/readyz"
        return Component("kube-apiserver", self._command("kube-apiserver", flags), health)

    def controller_manager(self) -> Component:
        name = "kube-controller-manager"
        flags = self._serving("controllers") | {
            "kubeconfig": kubeconfig_of(self._folder, name),
            "leader-elect": "false",
            # Without heartbeats the first would mark every Node down; the second annotates each for kubelets.
            "controllers": "*,-nodelifecycle,-ttl",
            "service-account-private-key-file": self._folder.private("service-accounts.key"),
            "root-ca-file": self._folder.private("ca.crt"),
            "flex-volume-plugin-dir": self._folder.private("volume-plugins"),
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }
        return Component(name, self._command(name, flags), f"{self.url('controllers', 'https')}/healthz")

    def default_scheduler(self) -> Component:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(kubeconfig_of(self._folder, "default-scheduler"))},
        }
        return self._scheduler("default-scheduler", config)

    def scheduler(self, config: Json) -> Component:
        """A process of its own, because an extender serves every profile of its scheduler."""
        name = "kubeplace-scheduler"
        return self._scheduler(
            name, local_config(config, self.url("extender"), kubeconfig_of(self._folder, name))
        )

    def extender(self) -> Component:
        command = self._ours("extender", f"--port={self._ports['extender']}", "--best-node-only")
        return Component("extender", command, f"{self.url('extender')}/readyz")

    def operator(self) -> Component:
        command = self._ours(
            "operator",
            f"--monitor-port={self._ports['operator']}",
            "--optimiser",
            "--gang-seconds=10",
            "--gang-hold-seconds=60",
            "--evict-inferred-gangs",
            "--evict-over-share",
            "--evict-overruns",
            "--gpu-operator",
            "--list-shares",
            "--idle-seconds=600",
            "--idle-notice-seconds=10",
            "--override-disruption-budgets",
            f"--placeholder-namespace={NAMESPACE}",
        )
        return Component("operator", command, f"{self.url('operator')}/readyz")

    def rest(self) -> Component:
        ports = f"--port={self._ports['rest']}", f"--monitor-port={self._ports['rest-monitor']}"
        command = self._ours("rest", f"--namespace={NAMESPACE}", *ports)
        return Component("rest", command, f"{self.url('rest-monitor')}/readyz")

    def console(self) -> Component:
        command = self._ours(
            "console",
            "--bearer-tokens",
            f"--port={self._ports['console']}",
            f"--visibility-port={self._ports['visibility']}",
            f"--visibility-tls-dir={self._folder.private('visibility')}",
            f"--monitor-port={self._ports['console-monitor']}",
        )
        return Component("console", command, f"{self.url('console-monitor')}/readyz")

    def _scheduler(self, name: str, config: Json) -> Component:
        file = self._folder.private(f"{name}.yaml")
        file.write_text(yaml.safe_dump(config))
        # As the chart has it with autoscaling.
        flags = {"config": file, "pod-max-in-unschedulable-pods-duration": "60s"}
        command = self._command("kube-scheduler", self._serving(name) | flags)
        return Component(name, command, f"{self.url(name, 'https')}/healthz")

    def _ours(self, server: str, *flags: str) -> list[str]:
        return [
            *python("kubeplace.cli.main"),
            server,
            f"--kubeconfig={kubeconfig_of(self._folder, server)}",
            *flags,
        ]

    def _serving(self, name: str) -> Json:
        return {
            "bind-address": "127.0.0.1",
            "secure-port": self._ports[name],
            "tls-cert-file": self._folder.private("serving.crt"),
            "tls-private-key-file": self._folder.private("serving.key"),
        }

    def _command(self, program: str, flags: Json) -> list[str]:
        if program != "etcd":
            flags = flags | gate_flags(self._gates, self._programs / program)
        return [str(self._programs / program), *(f"--{flag}={value}" for flag, value in flags.items())]


def local_config(config: Json, extender_url: str, kubeconfig: Path) -> Json:
    """The chart's scheduler configuration, for one replica outside a pod."""
    return config | {
        "clientConnection": config["clientConnection"] | {"kubeconfig": str(kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "extenders": [extender | {"urlPrefix": extender_url} for extender in config.get("extenders", ())],
    }


def python(module: str) -> list[str]:
    """-P keeps the current folder off the path: a checkout's `operator/` must not be taken for a package."""
    return [sys.executable, "-P", "-m", module]
