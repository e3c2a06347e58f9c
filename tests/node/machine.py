"""A real containerd and kubelet. Their default paths are safe only inside confine.sh."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from kubeplace.sandbox.components import Component
from kubeplace.sandbox.credentials import API_SERVICE_IP
from kubeplace.sandbox.process import Process
from tests.e2e.cluster import condition, until
from tests.node.prepare import IMAGES, conda_programs, containerd

NAME, ADDRESS = "node", "10.244.255.1"
BUSYBOX = "localhost/busybox:test"
PLUGINS = "/var/lib/nri/plugins"
_CTR = "ctr", "-n", "k8s.io"
_SOCKET = "/run/containerd/containerd.sock"

_CONTAINERD = f"""
version = 3
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "{BUSYBOX}"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.cri.v1.runtime".cni]
bin_dirs = ["{{cni}}"]
conf_dir = "/run/cni.d"
[plugins."io.containerd.nri.v1.nri"]
plugin_path = "{PLUGINS}"
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.244.0.0/20", "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": f"unix://{_SOCKET}",
    # Nothing outside this network namespace can reach it.
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/run/volume-plugins",
}


class Machine:
    def __init__(self, cluster):
        assert os.environ.get("KUBEPLACE_CONFINED"), "a kubelet can take its machine down: use make node-test"
        self._cluster, self.processes = cluster, {}
        programs = conda_programs()
        os.environ["PATH"] += f":{containerd()}:{programs}"
        for address in (ADDRESS, API_SERVICE_IP):
            subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
        # All that kube-proxy would do here.
        api = cluster.server.removeprefix("https://")
        self._start("socat", f"TCP-LISTEN:443,bind={API_SERVICE_IP},fork,reuseaddr", f"TCP:{api}")

        Path("/run/cni.d").mkdir()
        Path("/run/cni.d/pods.conflist").write_text(json.dumps(_NETWORK))
        Path("/run/containerd.toml").write_text(_CONTAINERD.format(cni=programs.parent / "lib" / "cni"))
        self._start("containerd", "--config=/run/containerd.toml")
        until(self._boots)
        for image in IMAGES.iterdir():
            subprocess.run([*_CTR, "images", "import", "--local", image], check=True)

        self._configure_kubelet({})
        kubeconfig = cluster.folder.kubeconfig
        self._start(
            "kubelet", "--config=/run/kubelet.json", f"--kubeconfig={kubeconfig}", f"--node-ip={ADDRESS}"
        )
        until(lambda: condition(cluster.get("nodes", NAME), "Ready").get("status") == "True", 120)

    def _configure_kubelet(self, gates):
        own = {"podLogsDir": str(self._cluster.folder.path / "pods"), "featureGates": dict(gates)}
        Path("/run/kubelet.json").write_text(json.dumps(_KUBELET | own))

    def set_gates(self, gates):
        """Starts the kubelet again, with these feature gates."""
        self._configure_kubelet(gates)
        self.restart("kubelet")

    def _start(self, *command):
        self.processes[command[0]] = Process(Component(command[0], list(command), ""), self._cluster.folder)

    def _boots(self):
        """The runtime's socket answers before its plugins do."""
        return self._cluster.folder.log("containerd").read_text().count("successfully booted")

    def _stop(self, program):
        self.processes[program].terminate()
        self.processes[program].reap()

    def restart(self, program):
        self._stop(program)
        self.processes[program].revive()

    def _kill_containers(self):
        """Returns those that were still there."""
        tasks = subprocess.check_output([*_CTR, "tasks", "list", "-q"], text=True).split()
        for task in tasks:
            subprocess.run([*_CTR, "tasks", "kill", "--signal=KILL", task], capture_output=True)
        return tasks

    def reboot(self, meanwhile):
        """Every container dies, and the runtime starts before the kubelet does."""
        self._stop("kubelet")
        # The runtime may still be starting a container that the kubelet had asked for.
        until(lambda: not self._kill_containers())
        meanwhile()
        before = self._boots()
        self.restart("containerd")
        until(lambda: self._boots() > before)
        self.processes["kubelet"].revive()

    @contextmanager
    def pods_cut_off(self):
        self._stop("socat")
        try:
            yield
        finally:
            self.processes["socat"].revive()
