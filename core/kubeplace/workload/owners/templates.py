"""Trims an owner's pod templates to what scheduling reads, since every process keeps them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.workload import topology
from kubeplace.workload.descriptions import known_annotations
from kubeplace.workload.owners.fields import Fields
from kubeplace.workload.pods import read_pod

MAX_TEMPLATE_BYTES = 128 * 1024
# The deepest part of a real template, an affinity's values, is at about 12.
_MAX_DEPTH = 32

_OF_SPEC = (
    "activeDeadlineSeconds",
    "affinity",
    "hostNetwork",
    "nodeName",
    "nodeSelector",
    "overhead",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "schedulingGates",
    "tolerations",
    "topologySpreadConstraints",
)
_OF_CONTAINER = "name", "resources", "restartPolicy"
# Volumes that every node can mount.
_ANYWHERE = frozenset(("configMap", "downwardAPI", "emptyDir", "hostPath", "image", "projected", "secret"))


def template_of(
    owner: Fields, template: Fields, labels: Mapping[str, str], annotations: Mapping[str, str] | None = None
) -> Json:
    """Return the trimmed template with the owner's namespace and these marks, or {} if it has no spec."""
    spec = template.at("spec")
    if not spec.values:
        return {}
    known = known_annotations() | topology.ANNOTATIONS
    given = template.texts("metadata.annotations").items()
    read = {key: value for key, value in given if key in known or key.startswith(names.PREFIX)}
    metadata = {
        "namespace": owner.text("metadata.namespace") or "default",
        "labels": {**template.texts("metadata.labels"), **labels},
        "annotations": {**(annotations or {}), **read},
    }
    trimmed = {"metadata": metadata, "spec": _trimmed(spec)}
    try:
        _check_depth(trimmed)
        size = len(msgspec.json.encode(trimmed))
        if size > MAX_TEMPLATE_BYTES:
            raise InputError(f"scheduling reads {size} bytes of it, above the limit of {MAX_TEMPLATE_BYTES}")
        read_pod(trimmed)
    except (InputError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{template.path}: {error}") from None
    return trimmed


def _check_depth(template: Json) -> None:
    level: list[Any] = [template]
    for _ in range(_MAX_DEPTH):
        inner = (part for one in level for part in (one.values() if isinstance(one, dict) else one))
        # A file's aliases can share a part, which then counts once.
        level = list({id(part): part for part in inner if isinstance(part, dict | list)}.values())
    if level:
        raise InputError(f"it is nested deeper than the limit of {_MAX_DEPTH} levels")


def _trimmed(spec: Fields) -> Json:
    # Controllers add to these, so their form is checked here.
    spec.texts("nodeSelector")
    spec.each("tolerations", None)
    for key in ("podAffinity", "podAntiAffinity"):
        spec.each(f"affinity.{key}.requiredDuringSchedulingIgnoredDuringExecution", None)
    host_network = spec.flag("hostNetwork")
    lists = {
        key: [_container(one, host_network=host_network) for one in spec.each(key, None)]
        for key in ("containers", "initContainers")
    }
    lists["volumes"] = [one.values for one in spec.each("volumes", None) if _ANYWHERE.isdisjoint(one.values)]
    return _only(spec, _OF_SPEC) | {key: items for key, items in lists.items() if items}


def _container(container: Fields, *, host_network: bool) -> Json:
    ports = []
    for port in container.each("ports", None):
        # The API server gives a pod on the host's network the ports of its containers.
        number = port.count("hostPort") or (port.count("containerPort") if host_network else 0)
        if number:
            ports.append(_only(port, ("containerPort", "hostIP", "protocol")) | {"hostPort": number})
    return _only(container, _OF_CONTAINER) | ({"ports": ports} if ports else {})


def _only(fields: Fields, keys: tuple[str, ...]) -> Json:
    return {key: fields.values[key] for key in keys if fields.has(key)}


def keep_exclusive(pod: Json, label: str, level: str, among: str = "", **more: Json) -> None:
    """Add the terms by which the pods with this pod's value of the label get a domain to themselves.

    If the pod has the label `among`, only pods with the same value of that are kept out.
    """
    labels = pod["metadata"]["labels"]
    values = [labels[label]]
    expressions: dict[str, list[Json]] = {
        "podAffinity": [{"key": label, "operator": "In", "values": values}],
        "podAntiAffinity": [
            {"key": label, "operator": "Exists"},
            {"key": label, "operator": "NotIn", "values": values},
        ],
    }
    if among in labels:
        expressions["podAntiAffinity"].append({"key": among, "operator": "In", "values": [labels[among]]})
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = pod["spec"]["affinity"] = dict(pod["spec"].get("affinity", {}))
    for key, selector in expressions.items():
        rules = affinity.get(key) or {}
        term = {"labelSelector": {"matchExpressions": selector}, "topologyKey": level, **more}
        affinity[key] = rules | {required: [*(rules.get(required) or ()), term]}
