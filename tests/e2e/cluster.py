"""A test's view of a cluster, through plain HTTP and kubectl."""

import json
import re
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
import yaml
from kubernetes.client import Configuration
from kubernetes.config import load_kube_config

from benchmarks import check
from tests import manifests

PLURALS = {"Inventory": "inventories", "PlacementPolicy": "placementpolicies", "DeviceClass": "deviceclasses"}
STEERING = ("placementpolicies", "flavors", "aggregates", "noderules", "placementquotas", "nodetemplates")
DEVICES = ("resourceslices", "deviceclasses", "devicetaintrules")
CLUSTER_SCOPED = (
    *STEERING,
    *DEVICES,
    "nodes",
    "namespaces",
    "resourceproviders",
    "inventories",
    "devicereports",
    "audits",
    "actionplans",
    "persistentvolumes",
)
GROUPS = dict.fromkeys(
    ("resourceproviders", "inventories", "allocations", "devicereports"), f"apis/{manifests.API}"
)
GROUPS |= dict.fromkeys(
    ("resourceslices", "deviceclasses", "resourceclaims", "resourceclaimtemplates"), "apis/resource.k8s.io/v1"
)
GROUPS |= {"devicetaintrules": "apis/resource.k8s.io/v1alpha3"}
GROUPS |= dict.fromkeys(
    (*STEERING, "servergroups", "reservations", "audits", "actionplans"), f"apis/{manifests.API}"
)
GROUPS |= {"jobs": "apis/batch/v1", "poddisruptionbudgets": "apis/policy/v1"}
GROUPS |= dict.fromkeys(("deployments", "statefulsets"), "apis/apps/v1")


def until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(0.05)
    return value


def condition(resource, kind):
    return next(
        (c for c in (resource or {}).get("status", {}).get("conditions", ()) if c["type"] == kind), {}
    )


def scheduler_config(folder, extender_url, *names):
    """The sandbox's own, for another scheduler with these profiles."""
    config = yaml.safe_load(folder.private("kubeplace-scheduler.yaml").read_text())
    config["extenders"][0]["urlPrefix"] = extender_url
    return config | {"profiles": [config["profiles"][0] | {"schedulerName": name} for name in names]}


@dataclass(frozen=True)
class Existing:
    """A cluster that the tests did not start. They neither see nor touch its own nodes."""

    kubeconfig: Path
    kubectl: Path
    path: Path
    nodes: frozenset[str] = frozenset()


class Cluster:
    """`site` is a sandbox's `Folder`, or an `Existing`."""

    def __init__(self, site, namespace):
        self.site, self.namespace = site, namespace
        config = Configuration()
        load_kube_config(str(site.kubeconfig), client_configuration=config)
        self.server = config.host
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.verify = config.ssl_ca_cert
        self.http.cert = config.cert_file and (config.cert_file, config.key_file)
        self._token = {"Authorization": config.get_api_key_with_prefix("BearerToken")}
        self._foreign = getattr(site, "nodes", ())
        self.kubectl_command = [str(site.kubectl), f"--kubeconfig={site.kubeconfig}"]
        self.kubectl_command.append(f"--cache-dir={site.path / 'cache'}")

    @property
    def folder(self):
        if isinstance(self.site, Existing):
            pytest.skip("it needs the sandbox's own processes")
        return self.site

    @property
    def extender(self):
        return json.loads(self.folder.endpoints.read_text())["extender"]

    @property
    def operator(self):
        return json.loads(self.folder.endpoints.read_text())["operator"]

    def version(self):
        return int(re.match(r"\d+", json.loads(self.kubectl("get", "--raw", "/version"))["minor"])[0])

    def make_namespace(self, **labels):
        metadata = {"name": self.namespace, "labels": labels}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        until(lambda: self.get("serviceaccounts", "default"))
        return self

    def call(self, method, plural, name="", body=None, content_type="application/json", **params):
        scope = "" if plural in CLUSTER_SCOPED else f"namespaces/{self.namespace}/"
        url = f"{self.server}/{GROUPS.get(plural, 'api/v1')}/{scope}{plural}/{name}".rstrip("/")
        headers = self._token | {"Content-Type": content_type}
        return self.http.request(
            method, url, data=body and json.dumps(body), headers=headers, params=params, timeout=60
        )

    def try_create(self, manifest):
        return self.call("POST", PLURALS.get(manifest["kind"], manifest["kind"].lower() + "s"), body=manifest)

    def create(self, *objects):
        for manifest in objects:
            response = self.try_create(manifest)
            assert response.ok, response.text
        return response.json()

    def get(self, plural, name):
        response = self.call("GET", plural, name)
        assert response.status_code in (200, 404), response.text
        return response.json() if response.ok else None

    def list(self, plural):
        def node_of(metadata):
            own = metadata["name"] if plural == "nodes" else None
            return metadata.get("labels", {}).get("kubeplace.io/node", own)

        items = self.call("GET", plural).json()["items"]
        return [item for item in items if node_of(item["metadata"]) not in self._foreign]

    def patch(self, plural, name, body, kind="merge"):
        response = self.call("PATCH", plural, name, body, f"application/{kind}-patch+json")
        assert response.ok, response.text

    def delete(self, plural, name="", **options):
        response = self.call("DELETE", plural, name, options or None)
        # A forced deletion is two writes, and the kubelet may finish it between them.
        overtaken = options.get("gracePeriodSeconds") == 0 and response.status_code == 404
        assert response.ok or overtaken, response.text

    def kubectl(self, *arguments, stdin=None):
        command = [*self.kubectl_command, "-n", self.namespace, *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=120, input=stdin and json.dumps(stdin)
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def kubeconfig_as(self, service_account, folder):
        config = yaml.safe_load(self.folder.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = self.kubectl("create", "token", service_account).strip()
        (folder / service_account).write_text(yaml.safe_dump(config))
        return folder / service_account

    def kubeplace(self, *arguments):
        return manifests.kubeplace(*arguments, env={"KUBECONFIG": str(self.site.kubeconfig)})

    def verb(self, name, body, extender=None):
        return self.http.post(f"{extender or self.extender}/{name}", json=body, timeout=60).json()

    def add_nodes(self, *nodes):
        self.create(*nodes)
        for node in nodes:
            until(
                lambda name=node["metadata"]["name"]: condition(self.get("resourceproviders", name), "Ready")
            )

    def bound(self, name):
        """Waits for the pod to be bound, and returns (node, cards)."""
        pod = until(lambda: (pod := self.get("pods", name))["spec"].get("nodeName") and pod)
        cards = pod["metadata"].get("annotations", {}).get("kubeplace.io/cards", "")
        return pod["spec"]["nodeName"], list(filter(None, cards.split(",")))

    def refused(self, name, words):
        """Waits for the pod to be Pending for a reason that has these words."""

        def reason():
            pod = self.get("pods", name)
            assert not pod["spec"].get("nodeName"), f"{name} was bound"
            return words in (message := condition(pod, "PodScheduled").get("message", "")) and message

        return until(reason)

    def decided(self):
        """Waits until every pod is bound or refused, and returns the names of (bound, refused)."""

        def split():
            pods = self.list("pods")
            bound = [pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName")]
            refused = [
                p["metadata"]["name"]
                for p in pods
                if condition(p, "PodScheduled").get("reason") == "Unschedulable"
            ]
            return len(bound) + len(refused) == len(pods) and (bound, refused)

        return until(split)

    def allocation(self, name):
        return self.get("allocations", self.get("pods", name)["metadata"]["uid"])

    def uses(self, name):
        resources = until(lambda: self.allocation(name))["spec"]["resources"]
        return {(use["provider"], use["resourceClass"]): use["amount"] for use in resources}

    def pods_by_card(self):
        return Counter(
            use["provider"]
            for allocation in self.list("allocations")
            for use in allocation["spec"]["resources"]
            if use["resourceClass"] == "PGPU"
        )

    def status_of(self, inventory):
        return (self.get("inventories", inventory) or {}).get("status", {})

    def faults(self):
        """Room that the queue holds is left out: it comes after seconds, and lies over the pods it awaits."""
        nodes, pods, allocations = map(self.list, ("nodes", "pods", "allocations"))
        claims = [one for one in allocations if not one["spec"].get("heldFor", {}).get("patient")]
        return check.faults(nodes, pods, claims)

    def _own_plans(self):
        return () if isinstance(self.site, Existing) else ("audits", "actionplans")

    def _clear_devices(self):
        """Claims go too: one that is left allocated would hold the next test's device of that name."""
        claims = self.call("GET", "resourceclaims")
        if not claims.ok:
            return
        for claim in claims.json()["items"]:
            body = {"metadata": {"finalizers": None}}
            self.call(
                "PATCH", "resourceclaims", claim["metadata"]["name"], body, "application/merge-patch+json"
            )
        self.delete("resourceclaims")
        # An existing cluster's classes and slices are its drivers'.
        for plural in () if isinstance(self.site, Existing) else DEVICES:
            response = self.call("DELETE", plural)
            assert response.ok or response.status_code == 404, response.text

    def clear(self):
        for plural in ("deployments", "statefulsets", "jobs", "reservations", *self._own_plans()):
            self.delete(plural, propagationPolicy="Background")

        def no_pods():
            self.delete("pods", gracePeriodSeconds=0)
            pods = self.list("pods")
            for pod in pods:
                body = {"metadata": {"finalizers": None}}
                self.call("PATCH", "pods", pod["metadata"]["name"], body, "application/merge-patch+json")
            return not pods

        until(no_pods)
        for allocation in self.list("allocations"):
            if allocation["spec"]["consumer"]["kind"] == "External":
                # The operator may have just removed that of a ResourceClaim.
                self.call("DELETE", "allocations", allocation["metadata"]["name"])
        self._clear_devices()
        until(lambda: not self.list("allocations"))

        def none_left(plural):
            items = self.list(plural)
            for item in items:
                self.call("DELETE", plural, item["metadata"]["name"])
            return not items

        # With the last provider, the extender forgets the mix of pods that would steer the next test's.
        for plural in (*STEERING, "nodes", "devicereports", "resourceproviders", "inventories"):
            until(lambda plural=plural: none_left(plural))
