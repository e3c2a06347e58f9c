"""Short ways to write the objects that tests need."""

import os
import subprocess
import sys

API = "kubeplace.io/v1alpha1"
MILLI, MEMORY, GPU, NVIDIA = (
    "kubeplace.io/gpu-milli",
    "kubeplace.io/gpu-memory",
    "kubeplace.io/gpu",
    "nvidia.com/gpu",
)
SPECS, MODELS = "kubeplace.io/extra-specs", "kubeplace.io/gpu-models"


def node(name, gpus=0, *, mode="managed", memory=None, model=None, labels=None, resources=None):
    given = {
        "kubeplace.io/devices": mode,
        "nvidia.com/gpu.count": gpus or None,
        "nvidia.com/gpu.memory": memory,
        "nvidia.com/gpu.product": model,
    }
    amounts = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "100Gi", "pods": "110"}
    amounts |= {NVIDIA: str(gpus)} if gpus and mode != "managed" else {}
    amounts |= resources or {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {k: str(v) for k, v in given.items() if v} | (labels or {})},
        "status": {"capacity": amounts, "allocatable": dict(amounts)},
    }


def container(limits=None, name="main", **fields):
    return {"name": name, "image": "pause", "resources": {"limits": limits or {}}, **fields}


def pod(name="p", limits=None, *, annotations=None, labels=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
        "spec": {"schedulerName": "kubeplace", "containers": [container(limits)], **spec},
    }


def provider(name, **spec):
    return {"apiVersion": API, "kind": "ResourceProvider", "metadata": {"name": name}, "spec": spec}


def inventory(owner, resource_class, total, name=None, **spec):
    name = name or f"{owner}.{resource_class.lower().replace('_', '-')}"
    spec |= {"provider": owner, "resourceClass": resource_class, "total": total}
    return {"apiVersion": API, "kind": "Inventory", "metadata": {"name": name}, "spec": spec}


def allocation(name, *uses, consumer=None, **spec):
    spec["resources"] = [{"provider": p, "resourceClass": c, "amount": amount} for p, c, amount in uses]
    spec["consumer"] = consumer or {"kind": "External", "name": name}
    return {"apiVersion": API, "kind": "Allocation", "metadata": {"name": name}, "spec": spec}


def report(name, cards, **spec):
    return {
        "apiVersion": API,
        "kind": "DeviceReport",
        "metadata": {"name": name},
        "spec": {"cards": cards, **spec},
    }


def resource(kind, name, /, **spec):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}


def policy(name="default", **spec):
    return resource("PlacementPolicy", name, **spec)


def command(*arguments):
    return [sys.executable, "-P", "-m", "kubeplace.cli.main", *map(str, arguments)]


def kubeplace(*arguments, env=None, stdin=None):
    """Run the CLI as a user does. No input may end in a traceback."""
    environment = os.environ | {"KUBECONFIG": "/nonexistent"} | (env or {})
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, env=environment, input=stdin or "", timeout=600
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def room(name, node_name, *cards, **held_for):
    """What a Reservation holds of a node's whole cards."""
    uses = [(f"{node_name}.gpu-{card}", "PGPU", 1) for card in cards]
    consumer = {"kind": "Reservation", "name": name, "uid": name}
    manifest = allocation(
        name, *uses, consumer=consumer, nodeName=node_name, supply="reserved", heldFor=held_for
    )
    return manifest | {"metadata": {"name": name, "uid": name}}
