"""A cluster that kubeplace has served for a while, as the API server would return its objects."""

import random
import time
import uuid
from collections import Counter
from dataclasses import replace
from itertools import cycle

import msgspec

from benchmarks.harness import trace_files
from kubeplace.api import names
from kubeplace.api.schema import time_text
from kubeplace.discovery.nodes import read_node
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.operator.writes import to_apply
from kubeplace.placement.amounts import ONE, format_amount, parse_amount
from kubeplace.placement.names import GPU_MEMORY, MEMORY, PGPU, VCPU
from kubeplace.policy.stays import RunTime, Source
from kubeplace.simulator.trace import TraceNode, TracePod, read_trace
from kubeplace.state.claims import AtBind, Holding
from kubeplace.state.consumers import Consumer
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod

THEN = "2025-01-01T00:00:00Z"
NAMESPACES = ["default", *(f"team-{number}" for number in range(100))]
HOUR = 3600
NODES_A_RACK, NODES_A_WAITING_POD, HOURS_RECORDED = 16, 10, 48


def fleet(size, *, eight_cards=False):
    """The trace's nodes, repeated to the size; or equal machines whose eight cards have known memory."""
    if eight_cards:
        machines = [TraceNode("", 96_000, 768 * 1024, 8, "NVIDIA-A100-SXM4-80GB", 81920)]
    else:
        machines = read_trace(*trace_files()).nodes
    return [
        replace(machine, name=f"openb-node-{number:04d}")
        for number, machine in zip(range(size), cycle(machines))
    ]


def objects(nodes, pods, *, busy=False):
    """(plural, manifest) for the nodes, their providers, and this many running pods with their claims.

    A `busy` cluster has pods on every card, run times, racks, quotas, a record of use, and pods that wait.
    """
    rng = random.Random(0)
    for name in NAMESPACES:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        yield "namespaces", created(namespace, "kubectl")
    for number, wanted in enumerate(nodes):
        node, used = _node(wanted), Counter()
        if busy:
            node["metadata"]["labels"]["example.org/rack"] = f"rack-{number // NODES_A_RACK}"
        yield "nodes", node
        for serial in range(number, pods, len(nodes)):
            pod, holding = _pod(rng, serial, wanted, used, serial // len(nodes) if busy else None)
            run_time = _declare_run_time(rng, pod) if busy else None
            yield "pods", pod
            yield "allocations", _allocation(pod, holding, run_time)
        for part in read_node(node).manifests:
            yield _synced(part, node, used)
    if busy:
        yield from _quotas(sum(node.gpus for node in nodes))
        yield from _usage_records()
        for serial in range(len(nodes) // NODES_A_WAITING_POD):
            yield "pods", _waiting_pod(rng, serial)


def _allocation(pod, holding, run_time):
    live = LivePod.of(read_pod(pod))
    consumer = Consumer.pod(live, AtBind.of(live, run_time=run_time), verdict=_verdict(holding.node))
    claim = created(consumer.allocation(holding), "kubeplace")
    claim["metadata"]["creationTimestamp"] = pod["metadata"]["creationTimestamp"]
    return claim


def _declare_run_time(rng, pod):
    """The pod came in the last hour, and says that it runs for 2 to 24."""
    hours, metadata = rng.randint(2, 24), pod["metadata"]
    metadata["annotations"][names.RUN_TIME] = f"{hours}h"
    metadata["creationTimestamp"] = time_text(int(time.time()) - rng.randrange(HOUR))
    return RunTime(hours * HOUR, Source.DECLARED, hours * HOUR, hours * HOUR)


def _waiting_pod(rng, serial):
    pod = TracePod(f"waiting-{serial}", 4000, 16 * 1024, rng.choice((1, 1, 2, 4, 8)), ONE).manifest()
    pod["metadata"]["namespace"] = NAMESPACES[serial % len(NAMESPACES)]
    pod = created(defaulted(pod), "kube-controller-manager")
    _declare_run_time(rng, pod)
    return pod


def _quotas(cards):
    """Each namespace has one, in one of ten departments."""
    for number in range(10):
        yield "placementquotas", _ours("PlacementQuota", f"department-{number}", {})
    for number, name in enumerate(NAMESPACES):
        resources = [{"resourceClass": PGPU, "guarantee": cards // 2 // len(NAMESPACES)}]
        spec = {"parent": f"department-{number % 10}", "namespaces": [name], "resources": resources}
        yield "placementquotas", _ours("PlacementQuota", name, spec)


def _usage_records():
    lines = [{"namespace": name, "quotas": [name], "cardSeconds": 30 * HOUR} for name in NAMESPACES]
    this_hour = int(time.time()) // HOUR * HOUR
    for start in range(this_hour - HOURS_RECORDED * HOUR, this_hour, HOUR):
        end = time_text(start + HOUR)
        spec = {"start": time_text(start), "end": end, "until": end, "lines": lines}
        yield "usagerecords", _ours("UsageRecord", f"hour-{start}", spec)


def _ours(kind, name, spec):
    manifest = {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
    return created(manifest, "kubectl")


def created(manifest, manager):
    """With the metadata that the API server adds."""
    metadata = manifest["metadata"]
    owned = {key: metadata[key] for key in ("labels", "annotations", "finalizers") if key in metadata}
    entry = _managed(manifest, manager, {"metadata": owned, "spec": manifest.get("spec", {})})
    metadata |= {"uid": str(uuid.uuid4()), "generation": 1, "creationTimestamp": THEN}
    metadata["managedFields"] = [entry]
    return manifest


def _with_status(manifest, manager, status):
    manifest["status"] = status
    entry = _managed(manifest, manager, {"status": status}) | {"subresource": "status"}
    manifest["metadata"]["managedFields"].append(entry)
    return manifest


def _managed(manifest, manager, content):
    return {
        "apiVersion": manifest["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": _fields(content),
        "manager": manager,
        "operation": "Update",
        "time": THEN,
    }


def _fields(value):
    if type(value) is dict:
        return {f"f:{key}": _fields(inner) for key, inner in value.items()}
    if type(value) is list and value and type(value[0]) is dict:
        return {f'k:{{"name":"item-{at}"}}': _fields(item) for at, item in enumerate(value)}
    return {}


def _node(wanted):
    node = wanted.manifest()
    status, name = node.pop("status"), wanted.name
    node["metadata"]["labels"] |= {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": f"gpu-{wanted.gpus}",
        "topology.kubernetes.io/zone": f"zone-{name[-1]}",
    }
    times = {"lastHeartbeatTime": THEN, "lastTransitionTime": THEN}
    calm = [
        {"type": f"{kind}Pressure", "status": "False", "reason": f"KubeletHasNo{kind}Pressure"}
        for kind in ("Memory", "Disk", "PID")
    ]
    status |= {
        "conditions": [condition | times for condition in calm + status["conditions"]],
        "addresses": [{"type": "Hostname", "address": name}],
        "nodeInfo": {"kubeletVersion": "v1.34.3", "bootID": str(uuid.uuid4()), "architecture": "amd64"},
    }
    node = _with_status(created(node | {"spec": {"podCIDR": "10.0.0.0/24"}}, "kubelet"), "kubelet", status)
    # A kubelet reports up to 50.
    status["images"] = [
        {"names": [f"example.org/image-{n}@sha256:{n:064x}", f"example.org/image-{n}:1"], "sizeBytes": 10**9}
        for n in range(30)
    ]
    return node


def _synced(part, node, used):
    manifest = created(to_apply(part, node, None), FIELD_MANAGER)
    spec, status, plural, reason = manifest["spec"], {}, "resourceproviders", "InTree"
    if manifest["kind"] == "Inventory":
        plural, reason = "inventories", "InLedger"
        manifest["spec"] = {"allocationRatio": "1", "minUnit": 1, "reserved": 0, "stepSize": 1} | spec
        total, taken = parse_amount(spec["total"]), used[spec["provider"], spec["resourceClass"]]
        amounts = {"capacity": total, "used": taken, "free": total - taken}
        status = {key: format_amount(amount) for key, amount in amounts.items()}
    ready = {"type": "Ready", "status": "True", "reason": reason, "message": ""}
    status["conditions"] = [ready | {"observedGeneration": 1, "lastTransitionTime": THEN}]
    return plural, _with_status(manifest, "kubeplace", status)


def _pod(rng, serial, node, used, turn):
    """One of 432 shapes, on a card at random. It goes without one if that card is full.

    Pods that have a `turn` take their node's cards in order, and more of each.
    """
    cpu, memory = rng.choice((250, 500, 1000, 1500, 2000, 3000)), rng.randrange(1, 9) * 1024
    share, card = rng.randrange(9) * 50, f"{node.name}.gpu-{rng.randrange(node.gpus or 1)}"
    if turn is not None:
        share, card = rng.choice((250, 500, 750, ONE, ONE)), f"{node.name}.gpu-{turn % node.gpus}"
    share = share if node.gpus and used[card, PGPU] + share <= ONE else 0
    uses = {(node.name, VCPU): cpu, (node.name, MEMORY): memory * ONE, (card, PGPU): share}
    uses[card, GPU_MEMORY] = node.gpu_memory_mib * share // ONE * ONE
    uses = {cell: amount for cell, amount in uses.items() if amount}
    used.update(uses)
    name = f"service-{serial % 1000}-7d9f8c6b5d-{serial:06d}"
    pod = TracePod(name, cpu, memory, int(bool(share)), share).manifest()
    pod["metadata"] |= {
        "namespace": NAMESPACES[serial % len(NAMESPACES)],
        "labels": {"app": f"service-{serial % 1000}", "pod-template-hash": "7d9f8c6b5d"},
    }
    pod = created(defaulted(pod), "kube-controller-manager")
    pod["spec"]["nodeName"] = node.name
    pod["metadata"]["annotations"] |= {
        names.ALLOCATION: pod["metadata"]["uid"],
        names.CARDS: card if share else "",
    }
    return running(pod), Holding(node.name, uses, {"main": (card,)} if share else {})


def defaulted(pod):
    """With what the API server and its admission add to a new pod."""
    for container in pod["spec"]["containers"]:
        resources = container.setdefault("resources", {})
        resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        container |= {
            "imagePullPolicy": "IfNotPresent",
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
            "volumeMounts": [{"name": "kube-api-access", "mountPath": "/var/run/secrets", "readOnly": True}],
        }
    sources = [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}]
    pod["spec"] = {
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "restartPolicy": "Always",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": "kube-api-access", "projected": {"defaultMode": 420, "sources": sources}}],
    } | pod["spec"]
    return pod | {"status": {"phase": "Pending", "qosClass": "Burstable"}}


def running(pod):
    conditions = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    containers = [
        {
            "name": container["name"],
            "containerID": f"containerd://{pod['metadata']['uid'] * 2}",
            "image": container["image"],
            "imageID": f"example.org/image@sha256:{0:064x}",
            "ready": True,
            "restartCount": 0,
            "started": True,
            "state": {"running": {"startedAt": THEN}},
            "resources": container["resources"],
            "allocatedResources": container["resources"]["requests"],
        }
        for container in pod["spec"]["containers"]
    ]
    status = {
        "phase": "Running",
        "conditions": [
            {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": THEN}
            for kind in conditions
        ],
        "containerStatuses": containers,
        "hostIP": "10.1.0.1",
        "podIP": "10.0.0.1",
        "qosClass": "Burstable",
        "startTime": THEN,
    }
    return _with_status(pod, "kubelet", status)


def _verdict(node):
    hosts = [{"name": node, "scores": {"Fragmentation": 0.9876, "FreeDevices": 0.0001234}}] * 4
    verdict = {"policy": "default", "offered": 5000, "passed": 4000, "hosts": hosts, "cards": []}
    return msgspec.json.encode(verdict).decode()
