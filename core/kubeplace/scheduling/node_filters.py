"""kube-scheduler's own filters, as far as Nodes and Pods alone can tell. It leaves room to the core."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

from kubeplace.api.names import CELL, NATIVE, PREFIX, Json, is_vendor_card
from kubeplace.api.selectors import meets, selects
from kubeplace.policy.interfaces import Mask
from kubeplace.workload import aliases
from kubeplace.workload.native import read_quantity
from kubeplace.workload.pods import Quantities, read_pod

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


@dataclass(frozen=True)
class Rule:
    """`name` is the kind of rule, and `text` says it of the nodes that it removes."""

    name: str
    text: str

    @property
    def curable(self) -> bool:
        """Whether evicting pods from a node can lift it."""
        return self.name in ("NodePorts", "TooManyPods", "PodAntiAffinity")


CORDONED = Rule("Unschedulable", "Cordoned")


def labels_of(manifest: Json) -> dict[str, str]:
    labels: dict[str, str] = manifest["metadata"].get("labels") or {}
    return labels


def unchecked(pod: Json) -> list[str]:
    """What else kube-scheduler holds this pod to."""
    spec, terms = pod["spec"], required_terms(pod, "podAffinity") + required_terms(pod, "podAntiAffinity")
    found = {
        "volumes": any({"persistentVolumeClaim", "ephemeral"} & v.keys() for v in spec.get("volumes") or ()),
        "topology spread": any(
            c.get("whenUnsatisfiable") == "DoNotSchedule" for c in spec.get("topologySpreadConstraints") or ()
        ),
        "resource claims": spec.get("resourceClaims"),
        "namespace selectors": any(term.get("namespaceSelector") for term in terms),
    }
    return [name for name, has in found.items() if has] + sorted(foreign_requests(pod))


def foreign_requests(pod: Json) -> Quantities:
    """For each resource that the ledger does not count, what one of its containers asks."""
    read = read_pod(pod).spec
    asked = (
        item for one in (*read.init_containers, *read.containers) for item in one.resources.wanted().items()
    )
    return {name: amount for name, amount in asked if _is_foreign(name)}


def depends_on_pods(pod: Json) -> bool:
    return bool(required_terms(pod, "podAffinity") or required_terms(pod, "podAntiAffinity") or _ports(pod))


def _is_foreign(resource: str) -> bool:
    """A resource that the ledger does not count, such as huge pages or a network card."""
    known = resource in NATIVE or resource in aliases.TABLE or resource.startswith(PREFIX)
    return not (known or is_vendor_card(resource))


class NodeFilters:
    def __init__(self, nodes: Mapping[str, Json], objects: Iterable[Json] = ()) -> None:
        self._nodes = nodes
        self._static: dict[bytes, list[tuple[Rule, Mask]]] = {}
        self._placed: dict[str, tuple[Json, str]] = {}
        self._repelling: set[str] = set()
        self._cells = np.array([str(labels_of(node).get(CELL, "")) for node in nodes.values()], np.str_)
        self._cell_names: list[str] = sorted(set(self._cells.tolist()) - {""}, key=len, reverse=True)
        self._position = {name: position for position, name in enumerate(nodes)}
        most = (node.get("status", {}).get("allocatable", {}).get("pods", 110) for node in nodes.values())
        self._room = np.array([int(read_quantity("pods", count)) for count in most], np.int64)

    @property
    def repels(self) -> bool:
        """Whether a pod's labels alone can keep it off a node."""
        return bool(self._repelling)

    def put(self, key: str, pod: Json, node: str | None) -> None:
        """None takes it away."""
        if former := self._placed.pop(key, None):
            self._room[self._position[former[1]]] += 1
            self._repelling.discard(key)
        if node in self._position:
            self._placed[key] = pod, node
            self._room[self._position[node]] -= 1
            self._repelling.update([key] if required_terms(pod, "podAntiAffinity") else ())

    def saved(self, key: str) -> Callable[[], None]:
        """Return a function that puts the pod back where it is now, or takes it away if it is nowhere."""
        return partial(self.put, key, *self._placed.get(key, ({}, None)))

    def allows(self, pod: Json, node: str) -> bool:
        """Return whether no filter keeps the pod off this node."""
        return not any(refused[self._position[node]] for _, refused in self.refusals(pod))

    @contextmanager
    def without(self, key: str) -> Iterator[None]:
        pod, node = self._placed.get(key, ({}, None))
        self.put(key, pod, None)
        try:
            yield
        finally:
            self.put(key, pod, node)

    def refusals(self, pod: Json) -> Iterator[tuple[Rule, Mask]]:
        """In kube-scheduler's order."""
        spec = pod["spec"]
        fixed = (
            spec.get("tolerations") or [],
            spec.get("nodeSelector") or {},
            required_terms(pod, "nodeAffinity"),
        )
        if (key := msgspec.json.encode(fixed)) not in self._static:
            self._static[key] = [(rule, mask) for rule, mask in self._fixed(*fixed) if mask.any()]
        yield from self._static[key]
        scheduler = spec.get("schedulerName", "")
        if cell := next((name for name in self._cell_names if scheduler.endswith(f"-{name}")), None):
            yield Rule("Cell", f"Outside the cell {cell}, which {scheduler} serves"), self._cells != cell
        if ports := _ports(pod):
            taken = {node for other, node in self._placed.values() if ports & _ports(other)}
            yield (
                Rule("NodePorts", "A host port is taken"),
                self._where(lambda n: n["metadata"]["name"] in taken),
            )
        yield Rule("TooManyPods", "Too many pods"), self._room <= 0
        for term in required_terms(pod, "podAffinity"):
            near = self._near(
                term, [node for other, node in self._placed.values() if finds(term, pod, other)]
            )
            if not near.any() and finds(term, pod, pod):
                near = self._where(lambda node, key=term["topologyKey"]: key in labels_of(node))  # type: ignore[misc]
            yield Rule("PodAffinity", "Outside the pod's required pod affinity"), ~near
        apart = Rule("PodAntiAffinity", "Inside a required pod anti-affinity")
        for term in required_terms(pod, "podAntiAffinity"):
            yield (
                apart,
                self._near(term, [n for other, n in self._placed.values() if finds(term, pod, other)]),
            )
        for other, node in map(self._placed.__getitem__, self._repelling):
            for term in required_terms(other, "podAntiAffinity"):
                if finds(term, other, pod):
                    yield apart, self._near(term, [node])

    def _where(self, test: Callable[[Json], bool]) -> Mask:
        return np.fromiter(map(test, self._nodes.values()), np.bool_, len(self._nodes))

    def _near(self, term: Json, nodes: list[str]) -> Mask:
        key = term["topologyKey"]
        domains = {labels_of(self._nodes[node]).get(key) for node in nodes} - {None}
        return self._where(lambda node: labels_of(node).get(key) in domains)

    def _fixed(
        self, tolerations: list[Json], selector: Json, terms: list[Json]
    ) -> Iterator[tuple[Rule, Mask]]:
        if not _tolerated(_CORDON, tolerations):
            yield CORDONED, self._where(lambda node: bool((node.get("spec") or {}).get("unschedulable")))
        names = [
            {taint_name(t) for t in barriers(node) if not _tolerated(t, tolerations)}
            for node in self._nodes.values()
        ]
        for name in sorted(set[str]().union(*names)):
            yield Rule("Taint", f"Untolerated taint {name}"), np.array([name in own for own in names])
        for key, value in selector.items():
            wrong = np.array([labels_of(node).get(key) != value for node in self._nodes.values()], np.bool_)
            yield Rule("NodeSelector", f"Without the label {key}={value}"), wrong
        if terms:
            outside = self._where(lambda node: not any(admits(term, node) for term in terms))
            yield Rule("NodeAffinity", "Outside the pod's required node affinity"), outside


def barriers(node: Json) -> list[Json]:
    """The taints that keep pods off, but for the one that stands for a cordon."""
    taints = (node.get("spec") or {}).get("taints") or ()
    return [t for t in taints if t["effect"] != "PreferNoSchedule" and t["key"] != _CORDON["key"]]


def taint_name(taint: Json) -> str:
    return f"{taint['key']}={taint['value']}" if taint.get("value") else str(taint["key"])


def _tolerated(taint: Json, tolerations: list[Json]) -> bool:
    return any(
        (one.get("key") or taint["key"]) == taint["key"]
        and (one.get("effect") or taint["effect"]) == taint["effect"]
        and (one.get("operator") == "Exists" or one.get("value", "") == taint.get("value", ""))
        for one in tolerations
    )


def is_ready(node: Json) -> bool:
    conditions = (node.get("status") or {}).get("conditions") or ()
    return all(condition["status"] == "True" for condition in conditions if condition["type"] == "Ready")


def required_terms(pod: Json, kind: str) -> list[Json]:
    required = ((pod["spec"].get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or []
    terms: list[Json] = required["nodeSelectorTerms"] if isinstance(required, dict) else required
    return terms


def admits(term: Json, node: Json) -> bool:
    expressions, fields = term.get("matchExpressions") or (), term.get("matchFields") or ()
    named = meets(fields, {"metadata.name": node["metadata"]["name"]})
    return bool(expressions or fields) and named and meets(expressions, labels_of(node))


def finds(term: Json, owner: Json, other: Json) -> bool:
    own, theirs = (pod["metadata"].get("namespace", "default") for pod in (owner, other))
    in_scope = "namespaceSelector" in term or theirs in (term.get("namespaces") or [own])
    return in_scope and selects(term.get("labelSelector"), labels_of(other))


def _ports(pod: Json) -> set[tuple[int, str]]:
    ports = (port for container in pod["spec"].get("containers", ()) for port in container.get("ports") or ())
    # The API server fills hostPort in on the host's network, but a file has not been there yet.
    field = "containerPort" if pod["spec"].get("hostNetwork") else "hostPort"
    return {(port[field], port.get("protocol", "TCP")) for port in ports if port.get(field)}
