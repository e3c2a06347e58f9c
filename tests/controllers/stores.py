"""The API server in memory and the sandbox's, behind the same four calls."""

import json
from copy import deepcopy

from tests.memory.api_server import merged

_KEPT = "kubeplace.io/test-stand-in"


def plural_of(manifest):
    return manifest["kind"].lower() + "s"


class MemoryStore:
    """It writes past the API server's hooks, so that a fault which a test injects hits only kubeplace."""

    def __init__(self, api, namespace):
        self._api, self.namespace = api, namespace

    def node(self, name):
        return self._api.objects["nodes"]["", name]

    def get(self, manifest):
        return deepcopy(
            self._api.objects[plural_of(manifest)].get((self.namespace, manifest["metadata"]["name"]))
        )

    def create(self, manifest):
        return self._api._create(plural_of(manifest), self.namespace, manifest)

    def patch(self, manifest, change):
        self._api._store("MODIFIED", plural_of(manifest), merged(self.get(manifest), change))

    def delete(self, manifest):
        self._api.remove(plural_of(manifest), manifest["metadata"]["name"], self.namespace)


class SandboxStore:
    """Kubernetes' own controllers leave its Jobs and StatefulSets alone, so no pod is created twice."""

    def __init__(self, cluster):
        self._cluster, self.namespace = cluster, cluster.namespace

    def node(self, name):
        return self._cluster.get("nodes", name)

    def get(self, manifest):
        return self._call("GET", manifest)

    def create(self, manifest):
        manifest = deepcopy(manifest)
        manifest["metadata"].pop("uid", None)
        if manifest["kind"] == "Job":
            manifest["spec"]["managedBy"] = _KEPT
            # The API server sets these two, and refuses a Job that has other values.
            for label in ("controller-uid", "batch.kubernetes.io/controller-uid"):
                del manifest["spec"]["template"]["metadata"]["labels"][label]
        if manifest["kind"] != "StatefulSet":
            return self._call("POST", manifest, manifest)
        # A StatefulSet that is being deleted creates no pods, and the garbage collector spares its own.
        manifest["spec"]["replicas"], manifest["metadata"]["finalizers"] = 0, [_KEPT]
        created = self._call("POST", manifest, manifest)
        self._call("DELETE", manifest, {"propagationPolicy": "Background"})
        return created

    def patch(self, manifest, change):
        has_subresource = manifest["kind"] in ("Job", "Pod") and "status" in change
        self._call("PATCH", manifest, change, "/status" if has_subresource else "")

    def delete(self, manifest):
        if manifest["kind"] == "StatefulSet":
            self.patch(manifest, {"metadata": {"finalizers": None}})
        else:
            self._call("DELETE", manifest, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})

    def _call(self, method, manifest, body=None, subresource=""):
        version = manifest["apiVersion"]
        name = "" if method == "POST" else f"/{manifest['metadata']['name']}{subresource}"
        root = f"{self._cluster.server}/{'api' if version == 'v1' else 'apis'}/{version}"
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._cluster.http.request(
            method,
            f"{root}/namespaces/{self.namespace}/{plural_of(manifest)}{name}",
            data=body and json.dumps(body),
            headers=self._cluster._token | {"Content-Type": content_type},
            timeout=60,
        )
        if response.status_code == 404 and method != "POST":
            return None
        assert response.ok, response.text
        return response.json()
