"""Cordons and taints: kube-scheduler's NodeUnschedulable and TaintToleration."""

from collections.abc import Iterator

from kubeplace.api.names import Json
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.nodes import NodeTable
from kubeplace.scheduling.node_filters.rule import Refusal, Rule

CORDONED = Rule("Unschedulable", "Cordoned")

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def refusals(pod: Json, nodes: NodeTable) -> Iterator[Refusal]:
    if not _is_tolerated(_CORDON, pod):
        yield CORDONED, nodes.remember("cordoned", lambda: nodes.where(_is_cordoned))
    by_name: dict[str, Mask] = {}
    for taint, tainted in _untolerated(pod, nodes):
        if not _stands_for_cordon(taint):
            by_name[taint_name(taint)] = tainted | by_name.get(taint_name(taint), False)
    for name in sorted(by_name):
        yield Rule("Taint", f"Untolerated taint {name}"), by_name[name]


def tolerated(pod: Json, nodes: NodeTable) -> Mask:
    """Return the nodes that have no taint which keeps the pod off."""
    mask = nodes.all()
    for _, tainted in _untolerated(pod, nodes):
        mask &= ~tainted
    return mask


def barriers(node: Json) -> list[Json]:
    """Return the taints that keep pods off, but for the one that stands for a cordon."""
    return [taint for taint in _hard_taints(node) if not _stands_for_cordon(taint)]


def taint_name(taint: Json) -> str:
    return f"{taint['key']}={taint['value']}" if taint.get("value") else str(taint["key"])


def _hard_taints(node: Json) -> list[Json]:
    taints = (node.get("spec") or {}).get("taints") or ()
    return [taint for taint in taints if taint.get("effect") in ("NoSchedule", "NoExecute")]


def _stands_for_cordon(taint: Json) -> bool:
    return _CORDON.items() <= taint.items()


def _is_cordoned(node: Json) -> bool:
    return bool((node.get("spec") or {}).get("unschedulable")) or any(
        map(_stands_for_cordon, _hard_taints(node))
    )


def _untolerated(pod: Json, nodes: NodeTable) -> Iterator[tuple[Json, Mask]]:
    for taint, tainted in nodes.remember("taints", lambda: _distinct_taints(nodes)):
        if not _is_tolerated(taint, pod):
            yield taint, tainted


def _distinct_taints(nodes: NodeTable) -> list[tuple[Json, Mask]]:
    found: dict[tuple[str, str], tuple[Json, Mask]] = {}
    for position, node in enumerate(nodes.manifests.values()):
        for taint in _hard_taints(node):
            key = taint_name(taint), taint["effect"]
            if key not in found:
                found[key] = taint, nodes.none()
            found[key][1][position] = True
    return list(found.values())


def _is_tolerated(taint: Json, pod: Json) -> bool:
    return any(
        (one.get("key") or taint["key"]) == taint["key"]
        and (one.get("effect") or taint["effect"]) == taint["effect"]
        and (one.get("operator") == "Exists" or (one.get("value") or "") == (taint.get("value") or ""))
        for one in pod["spec"].get("tolerations") or ()
    )
