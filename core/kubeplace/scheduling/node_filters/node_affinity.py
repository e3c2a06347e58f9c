"""The node selector and the required node affinity: kube-scheduler's NodeAffinity."""

import re
from collections.abc import Iterator, Sequence

from kubeplace.api.names import Json
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.nodes import NodeTable
from kubeplace.scheduling.node_filters.rule import Refusal, Rule
from kubeplace.scheduling.node_filters.terms import Requirement, required_terms

_OUTSIDE = Rule("NodeAffinity", "Outside the pod's required node affinity")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


def refusals(pod: Json, nodes: NodeTable) -> Iterator[Refusal]:
    left = nodes.all()
    for key, value in (pod["spec"].get("nodeSelector") or {}).items():
        labelled = nodes.labelled(key, [value])
        yield Rule("NodeSelector", f"Without the label {key}={value}"), ~labelled
        left &= labelled
        if not left.any():
            break
    terms = required_terms(pod, "nodeAffinity")
    if terms:
        yield _OUTSIDE, ~admitted(terms, nodes)


def admitted(terms: Sequence[Json], nodes: NodeTable, *, by_name: bool = True) -> Mask:
    """Return the nodes that match one of the terms. Without `by_name`, any name will do for `matchFields`."""
    mask = nodes.none()
    for term in terms:
        expressions, fields = term.get("matchExpressions") or (), term.get("matchFields") or ()
        matching = nodes.all() if expressions or fields else nodes.none()
        for expression in expressions:
            matching &= _meeting(expression, nodes)
        if by_name:
            for field in fields:
                named = nodes.named(field["values"])
                matching &= named if field["operator"] == "In" else ~named
        mask |= matching
    return mask


def admits(term: Json, node: Json) -> bool:
    return bool(admitted([term], NodeTable({node["metadata"]["name"]: node}))[0])


def _meeting(expression: Json, nodes: NodeTable) -> Mask:
    if expression["operator"] not in ("Gt", "Lt"):
        return nodes.meeting(Requirement.read(expression))
    key, bound = expression["key"], str(expression["values"][0])
    if not _INTEGER.fullmatch(bound):
        return nodes.none()
    sign = 1 if expression["operator"] == "Gt" else -1
    numbers = filter(_INTEGER.fullmatch, nodes.domains(key).of_value)
    return nodes.labelled(key, [value for value in numbers if sign * (int(value) - int(bound)) > 0])
