"""The real Kueue on a sandbox: its release's manifests, and its manager on loopback, with the webhooks."""

import base64
import subprocess

import yaml

from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import Cluster, until
from tests.e2e.neighbours import neighbour
from tests.manifests import pod

NAMESPACE, SETTINGS = "kueue-system", "controller_manager_config.yaml"
WEBHOOKS = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"


class Kueue:
    def __init__(self, site, folder):
        self._program, self._folder, self._port = neighbour("kueue"), folder, reserved_port()
        self._system, self._process = Cluster(site, NAMESPACE), None
        manifests = yaml.safe_load_all(neighbour("kueue-manifests.yaml").read_text())
        wanted = [self._on_loopback(one) for one in manifests if self._is_needed(one)]
        (self._holder,) = (one for one in wanted if one["kind"] == "ConfigMap")
        self._system.kubectl("create", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": wanted})
        self._system.kubectl(
            "wait", "--for=condition=Established", "crd", "-l", "app.kubernetes.io/name=kueue"
        )

    @staticmethod
    def _is_needed(manifest):
        kinds = "Namespace", "CustomResourceDefinition", "ConfigMap", "Secret", *WEBHOOKS
        return manifest["kind"] in kinds or manifest["metadata"]["name"] == "kueue-webhook-service"

    def _on_loopback(self, manifest):
        if manifest["kind"] == "Service":
            manifest["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        conversion = manifest.get("spec", {}).get("conversion", {}).get("webhook")
        for webhook in filter(None, (conversion, *manifest.get("webhooks", ()))):
            webhook["clientConfig"]["service"]["port"] = self._port
        return manifest

    def start(self, **changes):
        """Start the manager with its release's configuration and these changes, which its ConfigMap shows."""
        self.stop()
        settings = yaml.safe_load(self._holder["data"][SETTINGS]) | changes
        self._system.patch(
            "configmaps", self._holder["metadata"]["name"], {"data": {SETTINGS: yaml.safe_dump(settings)}}
        )
        settings |= {
            "namespace": NAMESPACE,
            "health": {"healthProbeBindAddress": f"127.0.0.1:{reserved_port()}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": self._port, "certDir": str(self._folder)},
            "leaderElection": settings["leaderElection"] | {"leaderElect": False},
            # That server would listen on every address.
            "featureGates": {"VisibilityOnDemand": False},
        }
        (self._folder / SETTINGS).write_text(yaml.safe_dump(settings))
        arguments = f"--config={self._folder / SETTINGS}", f"--kubeconfig={self._system.site.kubeconfig}"
        with (self._folder / "kueue.log").open("a") as log:
            self._process = subprocess.Popen([self._program, *arguments], stdout=log, stderr=log)
        until(self._answers, 180)

    def _answers(self):
        """Write its certificate where a kubelet would mount it, and try a write that its webhooks see."""
        assert self._process.poll() is None, (self._folder / "kueue.log").read_text()[-3000:]
        for name, text in self._system.get("secrets", "kueue-webhook-server-cert").get("data", {}).items():
            if not (self._folder / name).exists():
                (self._folder / name).write_bytes(base64.b64decode(text))
        return Cluster(self._system.site, "default").call("POST", "pods", body=pod(), dryRun="All").ok

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def clear(self, cluster):
        """Delete the namespace's jobs and all queues, which waits for Kueue to drop its finalizers."""
        cluster.kubectl("delete", "deployments,jobs,pods", "--all", "--wait=false")
        cluster.kubectl("delete", "workloads,localqueues", "--all")
        cluster.kubectl("delete", "clusterqueues,resourceflavors,topologies", "--all")
