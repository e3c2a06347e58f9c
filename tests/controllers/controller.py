"""Plays a workload's controller, against the cluster in memory or the sandbox.

Each kind's module has `owner(...)`, which builds the object, and `waves(owner)`, which gives its pods in the
order of their creation. A `Controller` creates them when they are due:

    serve = leaderworkerset.owner("serve", template({NVIDIA: 8}), size=3, leader_ready=True)
    controller = Controller(cluster, serve)    # in the sandbox, inside `with served(cluster, serve):`
    controller.sync()                          # ["serve-0"]
    controller.run("serve-0")                  # once it is bound; the sandbox's kubelets do this themselves
    controller.sync()                          # ["serve-0-1", "serve-0-2"]

It acts only when it is called. It never deletes or replaces a pod by itself, as a real controller may.
"""

import json
from copy import deepcopy

from tests.controllers import (
    job,
    jobset,
    kai,
    kubernetes_podgroup,
    leaderworkerset,
    mpijob,
    pytorchjob,
    raycluster,
    volcano,
)
from tests.controllers.stores import MemoryStore, SandboxStore
from tests.controllers.waves import digest, has_reached, in_phase
from tests.e2e.definitions import foreign_kind

KINDS = (jobset, leaderworkerset, pytorchjob, mpijob, raycluster, volcano, kai, kubernetes_podgroup)


def kind_of(owner):
    """Return the module of the owner's kind."""
    wanted = owner["apiVersion"].split("/")[0], owner["kind"]
    return next(kind for kind in KINDS if (kind.API.split("/")[0], kind.KIND) == wanted)


def served(cluster, owner):
    """Return a context in which the sandbox serves the owner's kind, from a CRD with no schema."""
    return foreign_kind(cluster, *owner["apiVersion"].split("/"), owner["kind"])


class Controller:
    """It creates the owner at once. `options` go to the kind's `waves`, such as a PodGroup's `members`."""

    def __init__(self, cluster, owner, **options):
        self._store = self._store_for(cluster, owner)
        self._kind, self._options = kind_of(owner), options
        self.owner = deepcopy(owner)
        self.owner["metadata"]["namespace"] = self._store.namespace
        self.owner["metadata"]["uid"] = self._store.create(self.owner)["metadata"]["uid"]
        # By the uid that a wave gives an object: what was sent for it, and how it was last seen.
        self._sent, self._seen = {}, {}

    def _store_for(self, cluster, owner):
        in_memory = hasattr(cluster, "api")
        return (
            MemoryStore(cluster.api, owner["metadata"]["namespace"]) if in_memory else SandboxStore(cluster)
        )

    @property
    def waves(self):
        return self._kind.waves(self.owner, **self._options)

    def sync(self):
        """Create the pods that are due, write the statuses, and return the names of the new pods."""
        self._refresh()
        waves, names = self.waves, []
        uids = {pod["metadata"]["name"]: pod["metadata"]["uid"] for wave in waves for pod in wave.pods}
        for wave in waves:
            awaited = [(self._seen.get(uids[name]), state) for name, state in wave.after.items()]
            if all(pod and has_reached(pod, state) for pod, state in awaited):
                names += self._create_wave(wave, [pod for pod, _ in awaited])
        self._write_statuses(waves)
        return names

    def run(self, *names):
        """Make these pods Running and Ready."""
        self._set_phase(names, "Running", "True")

    def finish(self, *names):
        """Make these pods Succeeded. The statuses count them from the next `sync`."""
        self._set_phase(names, "Succeeded", "False")

    def remove(self, *names):
        """Delete these pods at once."""
        self._refresh()
        for name in names:
            self._store.delete(_pod(name))

    def replace(self, name):
        """Delete the pod if it still exists, create its replacement, and return the name of that."""
        key = next(
            key
            for key in reversed(self._seen)
            if self._seen[key]["kind"] == "Pod" and _name(self._seen[key]) == name
        )
        if self._store.get(_pod(name)):
            self._store.delete(_pod(name))
        pod = deepcopy(self._sent[key])
        metadata = pod["metadata"]
        del metadata["uid"]
        # A StatefulSet's pods have a generateName, and keep their names all the same.
        if "generateName" in metadata and metadata["ownerReferences"][0]["kind"] != "StatefulSet":
            metadata["name"] = metadata["generateName"] + digest(name)[:5]
        self._seen[key] = self._store.create(pod)
        return metadata["name"]

    def update(self, owner):
        """Store this spec and this count of restarts. A new pod waits until its name is free."""
        change = {key: deepcopy(owner[key]) for key in ("spec", "status") if key in owner}
        self.owner |= change
        self._store.patch(self.owner, change)

    def _create_wave(self, wave, awaited):
        pods = wave.pods
        if wave.pinned_by:
            node = self._store.node(awaited[0]["spec"]["nodeName"])
            pods = wave.pods_in(node["metadata"]["labels"][wave.pinned_by])
        pods = [pod for pod in pods if pod["metadata"]["uid"] not in self._seen and not self._store.get(pod)]
        for parent in wave.parents if pods else ():
            if parent["metadata"]["uid"] not in self._seen:
                if self._store.get(parent):
                    self._store.delete(parent)
                self._create(parent)
        for pod in pods:
            self._create(pod)
        return [_name(pod) for pod in pods]

    def _create(self, manifest):
        """Create the object, with the uids that the API server gave to those that it refers to."""
        key, text = manifest["metadata"]["uid"], json.dumps(manifest)
        for planned in [one["uid"] for one in manifest["metadata"].get("ownerReferences", ())]:
            if planned in self._seen:
                text = text.replace(planned, self._seen[planned]["metadata"]["uid"])
        self._sent[key] = json.loads(text)
        self._seen[key] = self._store.create(self._sent[key])

    def _refresh(self):
        for key, last in self._seen.items():
            now = self._store.get(last)
            if now and now["metadata"]["uid"] == last["metadata"]["uid"]:
                self._seen[key] = now
            else:
                # A Job goes on counting a pod that has succeeded and gone.
                gone = {"metadata": last["metadata"] | {"deletionTimestamp": ""}}
                self._seen[key] = (
                    last | gone | ({} if in_phase([last], "Succeeded") else {"status": {"phase": "Gone"}})
                )

    def _write_statuses(self, waves):
        parents = self._created(parent for wave in waves for parent in wave.parents)
        pods = self._created(pod for wave in waves for pod in wave.pods)
        for parent in parents:
            if parent["kind"] == "Job":
                self._write_status(parent, job.status(parent, pods))
        if hasattr(self._kind, "status"):
            self._write_status(self.owner, self._kind.status(self.owner, parents, pods))

    def _write_status(self, manifest, status):
        stored = self._store.get(manifest)
        if stored and stored.get("status") != status:
            self._store.patch(manifest, {"status": _replacing(stored.get("status"), status)})

    def _created(self, manifests):
        return [
            self._seen[one["metadata"]["uid"]] for one in manifests if one["metadata"]["uid"] in self._seen
        ]

    def _set_phase(self, names, phase, ready):
        for name in names:
            status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
            self._store.patch(_pod(name), {"status": status})


def _pod(name):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}


def _name(manifest):
    return manifest["metadata"]["name"]


def _replacing(old, new):
    """Return the merge patch that turns `old` into `new`."""
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return dict.fromkeys(old) | {key: _replacing(old.get(key), value) for key, value in new.items()}
