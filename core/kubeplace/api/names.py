"""Names in the Kubernetes API: ours, the vendors', and those that we derive."""

import hashlib
import re
from typing import Any, TypeAlias

from kubeplace.placement.keys import ANOTHER_TENANT as ANOTHER_TENANT
from kubeplace.placement.names import DISK, MEMORY, VCPU

# Kubernetes' name: the resource class, and the size of its unit.
NATIVE = {"cpu": (VCPU, 1), "memory": (MEMORY, 2**20), "ephemeral-storage": (DISK, 2**30)}

Json: TypeAlias = dict[str, Any]

GROUP = "kubeplace.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
PREFIX = f"{GROUP}/"
SCHEDULER_NAME = "kubeplace"
# The condition of a pod that is being evicted or preempted.
DISRUPTION_TARGET = "DisruptionTarget"

# A container's resources.
GPU = PREFIX + "gpu"
GPU_MILLI = PREFIX + "gpu-milli"
GPU_MEMORY = PREFIX + "gpu-memory"
FPGA = PREFIX + "fpga"
NVIDIA_GPU = "nvidia.com/gpu"
VENDOR_GPUS = (NVIDIA_GPU, "nvidia.com/gpu.shared", "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe")
_VENDOR_SLICE = re.compile(r"nvidia\.com/mig-.+|amd\.com/[a-z]px_nps\d+")
_VENDOR_FPGAS = ("xilinx.com/fpga-", "amd.com/xilinx_", "fpga.intel.com/")
# kube-scheduler leaves these groups to us, so we refuse the names in them that we do not count.
OUR_GROUPS = (GROUP, "amd.com", "xilinx.com", "fpga.intel.com")

# A pod's annotations: those that its author writes, and those that we write.
GPU_MODELS = PREFIX + "gpu-models"
GPU_TOPOLOGY = PREFIX + "gpu-topology"
GPU_ENFORCEMENT = PREFIX + "gpu-enforcement"
FPGA_SHELL = PREFIX + "fpga-shell"
FPGA_FUNCTION = PREFIX + "fpga-function"
EXTRA_SPECS = PREFIX + "extra-specs"
FLAVOR = PREFIX + "flavor"
POLICY = PREFIX + "policy"
QUERY = PREFIX + "query"
CHARACTER = PREFIX + "workload-character"
# Watcher's key, which is also the key in extra specs.
WATCHER_CHARACTER = "workload_character"
SERVICE_LEVEL = PREFIX + "service-level"
DO_NOT_MOVE = PREFIX + "do-not-move"
MAY_MOVE = PREFIX + "may-move"
SUPPLY = PREFIX + "supply"
MAX_PRICE = PREFIX + "max-price"
RUN_TIME = PREFIX + "run-time"
GANG_SIZE = PREFIX + "gang-size"
GANG_TOPOLOGY = PREFIX + "gang-topology"
GANG_TOPOLOGY_PREFERRED = PREFIX + "gang-topology-preferred"
GANG_SEGMENT_TOPOLOGY = PREFIX + "gang-segment-topology"
GANG_SEGMENT_SIZE = PREFIX + "gang-segment-size"
FLAVOR_SPECS = PREFIX + "flavor-specs"
ALLOCATION = PREFIX + "allocation"
CARDS = PREFIX + "cards"
NUDGED = PREFIX + "nudged"
FENCED = PREFIX + "fenced"
# Annotations by purpose: what a pod needs; whether it moves, its run time and gang; what we write.
OF_NEEDS = (
    GPU_MODELS,
    GPU_TOPOLOGY,
    GPU_ENFORCEMENT,
    FPGA_SHELL,
    FPGA_FUNCTION,
    EXTRA_SPECS,
    FLAVOR,
    POLICY,
    QUERY,
    CHARACTER,
    SERVICE_LEVEL,
    SUPPLY,
    MAX_PRICE,
)
OF_GANG = GANG_SIZE, GANG_TOPOLOGY, GANG_TOPOLOGY_PREFERRED, GANG_SEGMENT_TOPOLOGY, GANG_SEGMENT_SIZE
OF_STANDING = DO_NOT_MOVE, MAY_MOVE, RUN_TIME, *OF_GANG
WRITTEN = ALLOCATION, CARDS, NUDGED, FENCED, FLAVOR_SPECS
# A kubelet marks a static pod's mirror pod with this. It runs no pod that has it.
MIRROR = "kubernetes.io/config.mirror"
# The container runtime's annotation, by which a pod's containers wait for the agent.
REQUIRED_PLUGINS = "required-plugins.noderesource.dev/pod"
NRI_PLUGIN = "kubeplace"

# A pod's labels.
SERVER_GROUP = PREFIX + "server-group"
GANG = PREFIX + "gang"

# Kueue puts one of these on each pod that it manages.
KUEUE = "kueue.x-k8s.io"
KUEUE_LABELS = frozenset(f"{KUEUE}/{key}" for key in ("podset", "managed", "queue-name"))
# Kueue puts this one on a pod that it admits as a pod, and not as a part of a Job or the like.
KUEUE_MANAGED = f"{KUEUE}/managed"
# The annotation that names the Workload under which Kueue admitted a pod.
KUEUE_WORKLOAD = f"{KUEUE}/workload"

# A node's labels.
CELL = PREFIX + "cell"
# Not under the prefix, where a pod's unknown labels are errors.
PLACEHOLDER = "placeholder.kubeplace.io/template"
AWAITED = "placeholder.kubeplace.io/awaited"
KEPT = PREFIX + "kept"
DEVICES = PREFIX + "devices"
SLOTS_PER_CARD = PREFIX + "slots-per-card"
MAX_SLOTS_PER_CARD = 100
# The operator has turned the GPU Operator's device plugin off, and will turn it on again.
PLUGIN_TURNED_OFF = PREFIX + "turned-device-plugin-off"
# The GPU Operator's upgrade has begun to empty the node, so the operator evicts the pods that it overlooks.
EVICTS_FOR_UPGRADE = PREFIX + "evicts-for-driver-upgrade"
GPU_COUNT_LABEL = "nvidia.com/gpu.count"
GPU_PRODUCT_LABEL = "nvidia.com/gpu.product"
GPU_MEMORY_LABEL = "nvidia.com/gpu.memory"
GPU_REPLICAS_LABEL = "nvidia.com/gpu.replicas"

# On our own resources.
NODE = PREFIX + "node"
ADOPTED = PREFIX + "adopted"
UNCONFIRMED = PREFIX + "unconfirmed"
FINISHING = PREFIX + "gang-finishing"
# An annotation of a borrower's Allocation: when its grace ends, and for which waiting pod.
RECLAIM = PREFIX + "reclaim"
VERDICT = PREFIX + "verdict"
SYNCED = PREFIX + "synced"
PLAN = PREFIX + "plan"
# The phases of an ActionPlan that has ended.
PHASES_OVER = "Succeeded", "Stale", "Failed", "Cancelled", "Superseded"
FINALIZER = PREFIX + "in-use"

MAX_NAME = 253
MAX_LABEL = 63


def is_vendor_fpga(resource: str) -> bool:
    return resource.startswith(_VENDOR_FPGAS)


def is_vendor_gpu(resource: str) -> bool:
    return resource in VENDOR_GPUS or bool(_VENDOR_SLICE.fullmatch(resource))


def is_vendor_card(resource: str) -> bool:
    return is_vendor_gpu(resource) or is_vendor_fpga(resource)


def derived(text: str, limit: int = MAX_NAME) -> str:
    """Return the text as a valid object name, with a hash if it had to be altered or shortened."""

    def valid(name: str) -> str:
        labels = (label.strip("-") for label in re.sub(r"[^a-z0-9.-]+", "-", name.lower()).split("."))
        return ".".join(filter(None, labels))

    if text and len(text) <= limit and valid(text) == text:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
    return f"{valid(valid(text)[: limit - len(digest) - 1])}-{digest}".lstrip("-")


def inventory_name(provider: str, resource_class: str) -> str:
    return derived(f"{provider}.{resource_class.lower().replace('_', '-')}")


def is_part_of(asked: str, scheduler: str) -> bool:
    """Return whether `asked` names this scheduler, or one of its cells, whose name follows a dash."""
    return f"{asked}-".startswith(f"{scheduler}-")
