"""An API server in memory, behind the real client's one method that does I/O.

It keeps what the claim protocol depends on: one order of events, preconditions and finalizers. It is for
unit tests that must choose the time or a fault; tests/e2e has the real server.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

from kubeplace.cluster import visibility
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.workload.owners.kinds import kind_of

PLURALS = {
    "DeviceClass": "deviceclasses",
    "Inventory": "inventories",
    "PlacementPolicy": "placementpolicies",
    "RunHistory": "runhistories",
    "StorageClass": "storageclasses",
}
NAMESPACED = ("Allocation", "Job", "PersistentVolumeClaim", "Pod", "PodDisruptionBudget", "ServerGroup")
NAMESPACED += ("ResourceClaim", "ResourceClaimTemplate")
DRA = ("deviceclasses", "devicetaintrules", "resourceclaims", "resourceclaimtemplates", "resourceslices")


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    result = target | {key: merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in result.items() if value is not None}


def with_spec_fields(item, operations):
    """Apply a JSON patch that only sets whole fields of the spec."""
    fields = {one["path"].removeprefix("/spec/"): one["value"] for one in operations}
    return merged(
        item | {"spec": item["spec"] | fields},
        {"metadata": {"generation": item["metadata"]["generation"] + 1}},
    )


def in_group(item, params):
    return (
        "apiVersion" not in params or item["apiVersion"].split("/")[0] == params["apiVersion"].split("/")[0]
    )


def selected(item, params):
    """By the terms of a field selector. A Pod that no kubelet has seen is Pending."""
    for term in filter(None, params.get("fieldSelector", "").split(",")):
        field, _, wanted = term.replace("!=", "=").partition("=")
        part, _, name = field.partition(".")
        value = item.get(part, {}).get(name, "") if name else item.get(part, "")
        if (value == wanted) == ("!=" in term):
            return False
    return True


class MemoryClient(Client):
    def __init__(self, clock):
        self._clock, self._version, self._compacted = clock, 0, 0
        # By plural, and then by namespace and name.
        self.objects = defaultdict(dict)
        self._events, self._changed = [], asyncio.Event()
        # Each is shown (method, path, body) before a call is served, and may raise ClusterError.
        self.hooks = []
        self.evicted = []
        # The apiVersion and the plural of each of other projects' kinds that it serves.
        self.served = set()

    def add(self, *manifests):
        for manifest in manifests:
            kind = manifest["kind"]
            is_namespaced = kind in NAMESPACED or kind_of(manifest)
            namespace = manifest["metadata"].get("namespace", "default") if is_namespaced else ""
            self._create(PLURALS.get(kind, f"{kind.lower()}s"), namespace, manifest)

    def pod(self, name, namespace="default"):
        return self.objects["pods"].get((namespace, name))

    def change(self, plural, item, patch):
        """Change an object as another client would, whose calls no hook sees."""
        self._store("MODIFIED", plural, merged(item, patch))

    def remove(self, plural, name, namespace="default"):
        self._record("DELETED", plural, self.objects[plural].pop((namespace, name)))

    def compact(self):
        """Forget the changes so far. A watch that has not seen them all ends, and its client lists again."""
        self._compacted = self._version

    @asynccontextmanager
    async def open(self, method, url_path, *, body=None, params=None, **_):
        await asyncio.sleep(0)
        for hook in list(self.hooks):
            hook(method, url_path, body)
        if url_path.startswith(visibility.ROOT):
            raise ClusterError(404, "the server could not find the requested resource")
        parts = url_path.split("/")[3 if url_path.startswith("/api/") else 4 :]
        namespace = parts[1] if parts[:1] == ["namespaces"] and len(parts) > 2 else ""
        plural, name, part = [*parts[2 if namespace else 0 :], "", "", ""][:3]
        root = "/".join(url_path.split("/")[2:4])
        # Several groups have PodGroups.
        params = (params or {}) | ({"apiVersion": root} if (root, plural) in self.served else {})
        if params.get("watch"):
            yield SimpleNamespace(content=SimpleNamespace(iter_any=lambda: self._watch(plural, params)))
            return
        served = (
            self._serve(method, plural, (namespace, name), part, body, params)
            if plural
            else self._discover(root)
        )
        answer = json.dumps(served).encode()

        async def read():
            return answer

        yield SimpleNamespace(read=read)

    def _discover(self, root):
        """Answer for all groups, for one, or for one of its versions."""
        versions = sorted({version for version, _ in self.served}, reverse=True)
        if not root:
            return {"groups": [{"name": version.split("/")[0]} for version in versions]}
        if root in versions:
            return {"resources": [{"name": plural} for version, plural in self.served if version == root]}
        own = [version for version in versions if version.startswith(f"{root}/")]
        if not own:
            raise ClusterError(404, "no such group")
        return {"versions": [{"groupVersion": one, "version": one.split("/")[1]} for one in own]}

    def _serve(self, method, plural, address, part, body, params):
        if not address[1]:
            return self._create(plural, address[0], body) if body else self._list(plural, address[0], params)
        stored = self.objects[plural].get(address)
        if stored is None and "fieldManager" in params:
            return self._create(plural, address[0], body)
        if stored is None:
            raise ClusterError(404, "not found")
        if method == "GET":
            return stored
        if isinstance(body, list) and part == "status":
            values = {one["path"]: one["value"] for one in body}
            if values["/metadata/resourceVersion"] != stored["metadata"]["resourceVersion"]:
                raise ClusterError(409, "the object has been modified")
            return self._store("MODIFIED", plural, stored | {"status": values["/status"]})
        if isinstance(body, list):
            return self._store("MODIFIED", plural, with_spec_fields(stored, body))
        expected = body.get("deleteOptions", body).get("preconditions") or body.get("metadata", {})
        for key in ("uid", "resourceVersion"):
            if expected.get(key, stored["metadata"][key]) != stored["metadata"][key]:
                raise ClusterError(409, "the object has been modified")
        return self._change(method, plural, stored, part, body)

    def _change(self, method, plural, stored, part, body):
        deleting = {"metadata": {"deletionTimestamp": self._now()}}
        if part == "binding":
            annotations = {"annotations": body["metadata"]["annotations"]}
            body = {"metadata": annotations, "spec": {"nodeName": body["target"]["name"]}}
        elif body.get("deleteOptions", body).get("dryRun"):
            return stored
        elif part == "eviction":
            self.evicted.append(stored["metadata"]["name"])
            disrupted = {"type": "DisruptionTarget", "status": "True"}
            deleting["status"] = {"conditions": [*stored["status"].get("conditions", ()), disrupted]}
        if part == "eviction" or method == "DELETE":
            body = deleting
        if plural == "resourceclaims" and part == "status" and "uid" in body["metadata"]:
            # This is the strategic patch by which a pod joins the others.
            users = [*stored.get("status", {}).get("reservedFor", ()), *body["status"]["reservedFor"]]
            body = {"status": {"reservedFor": users}}
        changed = body if method == "PUT" else merged(stored, body)
        metadata = changed["metadata"]
        if "deletionTimestamp" in metadata and not metadata.get("finalizers") and plural != "pods":
            self.remove(plural, metadata["name"], metadata.get("namespace", ""))
            return changed
        step = {"generation": metadata["generation"] + (changed.get("spec") != stored.get("spec"))}
        return self._store("MODIFIED", plural, merged(changed, {"metadata": step}))

    def _create(self, plural, namespace, manifest):
        name = manifest["metadata"]["name"]
        if (namespace, name) in self.objects[plural]:
            raise ClusterError(409, f"{path(plural, name, namespace)} already exists")
        if plural in DRA:
            self.served.update(("resource.k8s.io/v1", one) for one in DRA)
        if kind_of(manifest):
            self.served.add((manifest["apiVersion"], plural))
        given = {"uid": f"{name}-{self._version}", "creationTimestamp": self._now(), "generation": 1}
        defaults = {"metadata": given | ({"namespace": namespace} if namespace else {})}
        defaults |= {"status": {"phase": "Pending"}} if plural == "pods" else {}
        return self._store("ADDED", plural, merged(defaults, json.loads(json.dumps(manifest))))

    def _store(self, kind, plural, item):
        item = self._record(kind, plural, item)
        self.objects[plural][item["metadata"].get("namespace", ""), item["metadata"]["name"]] = item
        return item

    def _record(self, kind, plural, item):
        self._version += 1
        item = merged(item, {"metadata": {"resourceVersion": str(self._version)}})
        self._events.append((plural, kind, item))
        self._changed.set()
        self._changed = asyncio.Event()
        return item

    def _list(self, plural, namespace, params):
        inside = (item for (own, _), item in self.objects[plural].items() if namespace in ("", own))
        items = [item for item in inside if in_group(item, params) and selected(item, params)]
        return {"metadata": {"resourceVersion": str(self._version)}, "items": items}

    async def _watch(self, plural, params):
        seen = int(params["resourceVersion"])
        while seen >= self._compacted:
            while seen < len(self._events):
                own, kind, item = self._events[seen]
                seen += 1
                if own == plural and in_group(item, params):
                    event = {"type": kind if selected(item, params) else "DELETED", "object": item}
                    yield json.dumps(event).encode() + b"\n"
            await self._changed.wait()
        yield b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}\n'

    def _now(self):
        return datetime.fromtimestamp(int(self._clock.wall()), UTC).isoformat()
