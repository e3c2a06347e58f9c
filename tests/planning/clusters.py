"""Clusters of running pods to plan on, and a check of a plan that knows nothing of the planner."""

from collections import Counter
from itertools import groupby

from kubernetes.utils import parse_quantity

from kubeplace.api.audits import AuditSpec, PlanSpec
from kubeplace.api.schema import read_spec
from kubeplace.planning.board import Facts
from kubeplace.planning.planner import plan
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import GPU, MILLI, allocation, pod


def waiting(name, limits, *, owner="ReplicaSet", **more):
    manifest = pod(name, limits, **more)
    controller = {
        "apiVersion": "apps/v1",
        "kind": owner,
        "name": name,
        "uid": f"{name}-owner",
        "controller": True,
    }
    manifest["metadata"] |= {
        "uid": name,
        "namespace": "default",
        "ownerReferences": [controller] if owner else [],
    }
    return manifest


def running(name, node, *cards, milli=1000, cpu=1, **more):
    """A pod that kubeplace has bound, and its claim."""
    limits = {"cpu": cpu} | ({GPU: len(cards)} if cards else {}) | ({MILLI: milli} if milli < 1000 else {})
    manifest, cards = waiting(name, limits, nodeName=node, **more), [f"{node}.gpu-{card}" for card in cards]
    manifest["metadata"]["annotations"] = manifest["metadata"]["annotations"] | {
        "kubeplace.io/allocation": name,
        "kubeplace.io/cards": ",".join(cards),
    }
    manifest["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    uses = (node, "VCPU", cpu), *((card, "PGPU", f"{milli}m") for card in cards)
    return [
        manifest,
        allocation(name, *uses, consumer={"kind": "Pod", "name": name, "uid": name}, nodeName=node),
    ]


def planned(objects, goal, facts=None, **spec):
    flat = [item for entry in objects for item in (entry if isinstance(entry, list) else [entry])]
    world = Snapshot(flat)
    assert not world.problems
    result = plan(world, read_spec(AuditSpec, {"goal": goal, **spec}, strict=True), Facts(**facts or {}))
    read_spec(PlanSpec, result["plan"], strict=True)
    replay(flat, result["plan"]["moves"])
    return result


def moves_of(result):
    return [(move["pod"]["name"], move["to"]["nodeName"]) for move in result["plan"]["moves"]]


def said(result):
    return "\n".join(f"{one['kind']} {one['subject']}: {one['message']}" for one in result["findings"])


def indicator(result, name):
    (found,) = (one for one in result["plan"]["indicators"] if one["name"] == name)
    return found["before"], found["after"]


def _uses(spec):
    total = Counter()
    for use in spec["resources"]:
        total[use["provider"], use["resourceClass"]] += parse_quantity(use["amount"])
    return total


def _with_one_room_a_node(batch):
    """A gang's members on one node share a room, which follows all the pods that any of them does."""
    rooms = {}
    for move in batch:
        if "gang" in move:
            first = rooms.setdefault(move["to"]["nodeName"], move | {"to": {"resources": [], "after": []}})
            for part in first["to"]:
                first["to"][part] += move["to"].get(part, [])
    return [move for move in batch if "gang" not in move] + list(rooms.values())


def replay(objects, moves):
    """Nothing is ever over capacity: not with a batch's rooms held, nor with a pod beside its replacement."""
    held = {
        f"default/{o['metadata']['name']}": _uses(o["spec"]) for o in objects if o["kind"] == "Allocation"
    }
    cpus = {
        o["metadata"]["name"]: int(o["status"]["allocatable"]["cpu"]) for o in objects if o["kind"] == "Node"
    }

    def check(*parts):
        for (provider, name), amount in sum(parts, Counter()).items():
            assert amount <= (cpus[provider] if name == "VCPU" else 1), (provider, name)

    assert len({move["pod"]["uid"] for move in moves}) == len(moves)
    for _, batch in groupby(moves, lambda move: move["batch"]):
        left = _with_one_room_a_node(list(batch))
        named = [key for move in left for key in move["to"].get("after", ())]
        assert len(named) == len(set(named))
        while left:
            inside = (
                sum((held.get(key, Counter()) for key in move["to"].get("after", ())), Counter())
                for move in left
            )
            check(
                *held.values(),
                *(_uses(move["to"]) - theirs for move, theirs in zip(left, inside, strict=True)),
            )
            move = left.pop(0)
            key = f"default/{move['pod']['uid']}"
            assert held.keys().isdisjoint(set(move["to"].get("after", ())) - {key})
            held.pop(key, None)
            held[f"{key} again"] = _uses(move["to"])
    check(*held.values())
