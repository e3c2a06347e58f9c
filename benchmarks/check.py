"""Checks a cluster's ledger against its Nodes and Pods. It imports nothing from kubeplace.

Usage is added up twice: from the Allocations, and from what the pods themselves ask for. It understands
pods with one set of cards and no init containers, which is what traces have.
"""

import json
import subprocess
import sys
from collections import Counter

from kubernetes.utils import parse_quantity

COUNTS = ("kubeplace.io/gpu", "nvidia.com/gpu")


def fetch(kubectl):
    def items(address):
        return json.loads(subprocess.check_output([*kubectl, "get", "--raw", address]))["items"]

    ours = "/apis/kubeplace.io/v1alpha1"
    return items("/api/v1/nodes"), items("/api/v1/pods"), items(f"{ours}/allocations")


def faults(nodes, pods, allocations):
    """Everything that is wrong, a line each."""
    capacity = {}
    for node in nodes:
        name, allocatable = node["metadata"]["name"], node["status"]["allocatable"]
        capacity[name, "VCPU"] = parse_quantity(allocatable["cpu"])
        capacity[name, "MEMORY_MB"] = parse_quantity(allocatable["memory"]) / 2**20
        for index in range(int(node["metadata"]["labels"].get("nvidia.com/gpu.count", 0))):
            capacity[f"{name}.gpu-{index}", "PGPU"] = 1

    found, by_pod, by_ledger = [], Counter(), Counter()
    claims = {}
    for allocation in allocations:
        claims.setdefault(allocation["spec"]["consumer"].get("uid"), []).append(allocation["spec"])
        by_ledger.update(uses_of(allocation["spec"]))
    for pod in pods:
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        if not node:
            continue
        wanted = asked_by(pod, found)
        by_pod.update(wanted)
        own = claims.pop(pod["metadata"]["uid"], [])
        if len(own) != 1:
            found.append(f"pod {name} has {len(own)} Allocations")
        elif own[0]["nodeName"] != node or uses_of(own[0]) != wanted:
            found.append(f"pod {name} on {node} holds {wanted}, but its Allocation says {own[0]}")
    found += [
        f"an Allocation of {specs[0]['consumer']['name']} has no bound pod" for specs in claims.values()
    ]
    for source, totals in (("pods", by_pod), ("Allocations", by_ledger)):
        found += [
            f"{source} take {amount} of {cell}, which has {capacity.get(cell, 0)}"
            for cell, amount in totals.items()
            if amount > capacity.get(cell, 0)
        ]
    return found


def uses_of(spec):
    return {
        (use["provider"], use["resourceClass"]): parse_quantity(use["amount"])
        for use in spec.get("resources", ())
        if use["resourceClass"] in ("VCPU", "MEMORY_MB", "PGPU")
    }


def asked_by(pod, found):
    node, requests = pod["spec"]["nodeName"], Counter()
    for container in pod["spec"]["containers"]:
        requests.update({k: parse_quantity(v) for k, v in container["resources"].get("requests", {}).items()})
    wanted = {(node, "VCPU"): requests["cpu"], (node, "MEMORY_MB"): requests["memory"] / 2**20}
    milli = requests["kubeplace.io/gpu-milli"]
    count = sum(requests[name] for name in COUNTS) or bool(milli)
    cards = set(filter(None, pod["metadata"].get("annotations", {}).get("kubeplace.io/cards", "").split(",")))
    if len(cards) != count or not all(card.startswith(f"{node}.gpu-") for card in cards):
        found.append(
            f"pod {pod['metadata']['name']} on {node} asks for {count} cards and has {sorted(cards)}"
        )
    wanted |= {(card, "PGPU"): milli / 1000 if milli else 1 for card in cards}
    return {cell: amount for cell, amount in wanted.items() if amount}


if __name__ == "__main__":
    problems = faults(*fetch(["kubectl"]))
    print("\n".join(problems) or "The ledger is sound.")
    sys.exit(bool(problems))
