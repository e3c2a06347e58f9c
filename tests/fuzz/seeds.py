"""Valid inputs, all made up, from which the fuzzers start."""

from tests.discovery.machines import dra_device, gpu, gpu_xml, resource_slice, smi_xml

CHARACTER = "busy: (vcpus = 2 Cores OR cpu_util > 90 % weight -3) and memory.usage >= 1.5GB; gpu_util < 5"
TOSCA = """watcher:
  derived_from: tosca.nodes.Root
  description: '{vcpus} or {cpu_util} and {memory}'
  version: 1.0
  properties:
    vcpus: {required: true, weight: -20, type: integer, constraints: [{equal: 2}]}
    cpu_util: {type: float, status: supported, constraints: [{in_range: [1, 90.5]}]}
    memory: {type: integer, description: "MiB", constraints: [{valid_values: [1, 2]}]}
"""
EXTRA_SPECS = """resources:VCPU: 2
resources_a:PGPU: 50%
resources_b:CUSTOM_X: "1Ki"
trait_a:CUSTOM_FAST: required
trait:HW_CPU_X86_AVX: forbidden
trait:CUSTOM_NEW: preferred
group_policy: isolate
same_subtree: _a,_b
capabilities:cpus: '>= 4'
aggregate_instance_extra_specs:tier: <or> a <or> b
workload_character: cpu_util > 90
"""
JSON_FILTER = (
    '["and", [">=", "$free_ram_mb", 1024], ["not", ["in", "$labels.zone", "a", "b"]], ["=", true, 1]]'
)
QUERY = (
    "resources=VCPU:1,MEMORY_MB:512&resources_a=PGPU:25%25&required_a=CUSTOM_A,!CUSTOM_B&member_of=!in:a,b"
    "&required=in:CUSTOM_C,CUSTOM_D&in_tree_a=n&group_policy=isolate&same_subtree=_a&root_required=CUSTOM_E"
    "&limit=5"
)


def _pod(limits, annotations, labels=None, spec=None, status=None):
    resources = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": limits}
    metadata = {"name": "p", "uid": "u", "creationTimestamp": "2024-01-01T00:00:00Z"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"annotations": annotations, "labels": labels or {}},
        "spec": {"containers": [{"name": "main", "resources": resources}], **(spec or {})},
        "status": status or {},
    }


def _ours(**values):
    return {f"kubeplace.io/{key.replace('_', '-')}": value for key, value in values.items()}


PODS = [
    _pod(
        _ours(gpu="2", gpu_milli="500", gpu_memory="4Gi"),
        _ours(gpu_models="A100,T4", gpu_topology="nvlink", run_time="1h30m", gang_size="2"),
        _ours(gang="g"),
    ),
    _pod({}, _ours(extra_specs=EXTRA_SPECS, query=JSON_FILTER, supply="spot", max_price="1.5")),
    _pod(
        _ours(fpga="1"), _ours(fpga_shell="s", fpga_function="f", workload_character=TOSCA, policy="default")
    ),
    _pod(
        {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3000", "nvidia.com/gpucores": "30"},
        {"nvidia.com/use-gputype": "A100", "nvidia.com/numa-bind": "true", **_ours(service_level=CHARACTER)},
    ),
    _pod({}, {"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2", "gpu-fraction-container-name": "main"}),
    _pod({"koordinator.sh/gpu-core": "200", "koordinator.sh/gpu-memory": "8Gi"}, {}),
    _pod(
        {"nvidia.com/mig-1g.5gb": "1"},
        _ours(flavor="f", flavor_specs='{"resources:CUSTOM_X": "1"}', allocation="u", cards="GPU-0"),
        spec={
            "nodeName": "n",
            "overhead": {"cpu": "10m"},
            "resources": {"limits": {"cpu": "2"}},
            "activeDeadlineSeconds": 60,
            "initContainers": [{"name": "i", "restartPolicy": "Always", "resources": {"limits": {"cpu": 1}}}],
        },
        status={
            "resize": "Infeasible",
            "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}],
        },
    ),
]

HAMI = [
    "GPU-b,5,4096,100,NVIDIA-T4,0,true,0,hami-core:GPU-a,5,4096,100,NVIDIA-T4,0,false:",
    '[{"id": "GPU-a", "count": 10, "devmem": 4096, "type": "T4", "numa": 1, "health": true, "mode": []}]',
]


def _node(resources, labels, annotations=None):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "n", "labels": labels, "annotations": annotations or {}},
        "status": {"capacity": {"cpu": "8", "memory": "64Gi", **resources}, "allocatable": resources},
    }


def _under(prefix, values):
    return {prefix + key: value for key, value in values.items()}


_NVIDIA = {"gpu.product": "A100", "gpu.count": "2", "gpu.memory": "40960", "gpu.compute.major": "8"}
NODES = [
    _node({"nvidia.com/gpu.shared": "8"}, _under("nvidia.com/", _NVIDIA | {"gpu.replicas": "4"})),
    _node(
        {"nvidia.com/gpu": "1", "nvidia.com/mig-3g.20gb": "2"},
        _under("nvidia.com/", _NVIDIA | {"mig-3g.19gb.count": "2", "mig-3g.19gb.memory": "20096"}),
    ),
    _node(
        {"nvidia.com/gpu": "7"},
        _under("nvidia.com/", {"gpu.product": "A100-MIG-1g.5gb", "mig.strategy": "single"}),
    ),
    _node(
        {"nvidia.com/gpu": "4", "kubeplace.io/fpga": "1"},
        _under("karpenter.k8s.aws/instance-gpu-", {"manufacturer": "nvidia", "count": "4", "memory": "22888"})
        | {"kubeplace.io/devices": "managed", "feature.node.kubernetes.io/pci-0302_10de.present": "true"},
    ),
    _node(
        {"amd.com/gpu": "1", "amd.com/cpx_nps1": "8"},
        {"amd.com/gpu.vram": "192G", "beta.amd.com/gpu.product-name.MI300X": "2"},
    ),
    _node(
        {"gpu.intel.com/xe": "6"},
        _under("gpu.intel.com/", {"device-id.0380-0bd5.count": "2", "product": "Max"}),
    ),
    _node(
        {"amd.com/xilinx_u200_base_2-0": "1", f"fpga.intel.com/af-aaa.bbb.{'Q' * 43}": "1"},
        {"karpenter.sh/capacity-type": "spot"},
    ),
    _node({"nvidia.com/gpu": "10"}, {}, {"hami.io/node-nvidia-register": HAMI[0]}),
]
RESOURCE_SLICE = resource_slice(
    "n",
    dra_device("gpu-0", uuid="GPU-0", productName="A100", cudaComputeCapability="8.0.0", numa="1", index="0")
    | {"taints": [{"key": "k", "effect": "NoSchedule"}]},
    dra_device("gpu-1-mig-0", "5Gi", type="mig", uuid="MIG-a", parentUUID="GPU-1", profile="1g.5gb"),
    dra_device("gpu-0-mig-0", "5Gi", type="mig", parentUUID="GPU-0", pciBusID="0000:0a:00.0"),
)


def _object(kind, spec, name="n"):
    return {"kind": kind, "metadata": {"name": name}, "spec": spec}


OBJECTS = [
    [NODES[0], _object("NodeRule", {"aggregates": ["a-{nvidia.com/gpu.product}"], "traits": ["CUSTOM_A"]})],
    [_object("DeviceReport", {"cards": [gpu(0, nvlinkPeers=["GPU-1"]), gpu(1, slices=[{"index": 0}])]})],
    [
        _object("ResourceProvider", {"nodeName": "n", "traits": ["CUSTOM_A"]}),
        _object("Inventory", {"provider": "n", "resourceClass": "VCPU", "total": 8, "allocationRatio": "2"}),
        PODS[-1],
    ],
    [
        _object("PlacementPolicy", {"preset": "spread", "filters": [{"name": "Json", "query": JSON_FILTER}]}),
        _object("Flavor", {"extraSpecs": {"resources:VCPU": "1"}}),
        _object("ServerGroup", {"policy": "anti-affinity", "maxPerDomain": 2}),
        _object("Aggregate", {"tenants": ["a"], "multipliers": {"RAM": 2}}),
        _object(
            "PlacementQuota", {"namespaces": ["a"], "resources": [{"resourceClass": "PGPU", "limit": 1}]}
        ),
    ],
]
MANIFESTS = """kind: List
items:
- {kind: Node, metadata: &a {name: n, labels: {zone: a}}, status: {capacity: {cpu: 8}}}
- {kind: Job, metadata: *a}
---
kind: Flavor
metadata: {name: f, creationTimestamp: 2024-01-01T00:00:00Z, labels: null}
spec: {extraSpecs: {"resources:VCPU": "1"}}
"""

SMI_XML = smi_xml(
    gpu_xml(
        0,
        "<mig_devices><mig_device><gpu_instance_id>1</gpu_instance_id>"
        "<fb_memory_usage><total>4864 MiB</total></fb_memory_usage></mig_device></mig_devices>"
        "<ecc_errors><volatile><dram_uncorrectable>2</dram_uncorrectable></volatile></ecc_errors>"
        "<utilization><gpu_util>5 %</gpu_util></utilization>"
        "<processes><process_info><pid>7</pid><used_memory>9 MiB</used_memory></process_info></processes>",
    ),
    gpu_xml(1, memory="GPU is lost"),
)
SMI_LIST = "GPU 0: T4 (UUID: GPU-0)\n  MIG 1g.5gb Device 0: (UUID: MIG-a)\nGPU 1: T4 (UUID: GPU-1)\n"
SMI_TOPOLOGY = """\t\x1b[4mGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\x1b[0m
GPU0\t X \tNV4\tPIX\t0-7\t1
GPU1\tPXB\t X \tSYS\t0-7\tN/A
"""
XBUTIL = {"system": {"host": {"devices": [{"bdf": "0000:3b:00.1", "vbnv": "u55c", "is_ready": "true"}]}}}
CDI = """cdiVersion: 0.6.0
kind: example.com/gpu
devices:
- name: 0
  containerEdits: {deviceNodes: [{path: /dev/nvidia0, hostPath: /driver/dev/nvidia0}]}
containerEdits:
  env: [A=b]
  mounts: [{hostPath: /a, containerPath: /b, options: [ro]}]
  hooks: [{hookName: createContainer, path: /hook, args: [hook], timeout: 5}]
"""
BITSTREAMS = [{"function": "f", "shell": "s", "id": "1", "command": ["load", "{pciAddress}"]}]

_INVENTORIES = {
    "resource_provider_generation": 1,
    "inventories": {"VCPU": {"total": 8, "allocation_ratio": 1.5}},
}
_CLAIM = {"allocations": {"p": {"resources": {"VCPU": 1}}}, "project_id": "a", "user_id": "b"}
_CLAIM |= {"consumer_generation": None, "consumer_type": "POD", "mappings": {"": ["p"]}}
REST_BODIES = [
    {"name": "n", "uuid": "0" * 32, "parent_provider_uuid": None},
    {"resource_provider_generation": 1, "traits": ["CUSTOM_A"]},
    {"inventories": {"p": _INVENTORIES}, "allocations": {"c": _CLAIM}},
]
EXTENDER_BODIES = [
    {"Pod": PODS[0], "Nodes": {"items": [{"metadata": {"name": "n"}}]}},
    {"Pod": PODS[4], "NodeNames": ["n"], "NodeNameToVictims": {"n": {"Pods": [PODS[5]]}}},
    {"PodName": "p", "PodNamespace": "a", "PodUID": "u", "Node": "n"},
]

# One table with the columns of both of a trace's files.
TRACE = """Exported rows
sn,name,cpu_milli,memory_mib,gpu,model,gpu_memory_mib,num_gpu,gpu_milli,gpu_spec
n1,a,12 000,1.6384E+04,2,T4,16384,1,460,"T4|P100"
n2,b,500,64.0,0,,,0,0,NaN
"""
