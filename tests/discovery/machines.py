"""Stand-ins for hardware, and a short way to say what was made of it."""

import json
from collections import Counter

PROVIDER = "ResourceProvider"


def write_tree(root, files, links=None):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    for name, target in (links or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    return root


def recorded_sysfs(root, file):
    tree = json.loads(file.read_text())
    files, links = ({name.removeprefix("/sys/"): value for name, value in tree[key].items()} for key in tree)
    return write_tree(root, files, links)


def plug(sysfs, address, vendor, pci_class, files=None, *, driver=None, port=None):
    folder = "/".join(filter(None, ("devices/pci0000:00", port, address)))
    files = {"vendor": vendor, "class": pci_class, "device": "0x1234", **(files or {})}
    links = {f"bus/pci/devices/{address}": f"../../../{folder}"}
    links |= {f"{folder}/driver": f"../../../bus/pci/drivers/{driver}"} if driver else {}
    write_tree(sysfs, {f"{folder}/{name}": f"{text}\n" for name, text in files.items()}, links)


def gpu_xml(number, more="", *, memory="16384 MiB", address=None):
    return f"""<gpu id="{address or f"00000000:{number + 10:02X}:00.0"}">
      <product_name>Tesla T4</product_name><uuid>GPU-{number}</uuid><minor_number>{number}</minor_number>
      <fb_memory_usage><total>{memory}</total><reserved>400 MiB</reserved></fb_memory_usage>{more}</gpu>"""


def smi_xml(*gpus):
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>{"".join(gpus)}</nvidia_smi_log>'


def resource_slice(node, *devices, name=None, count=1, generation=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": count}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": name or node},
        "spec": {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": list(devices)},
    }


def dra_device(name, memory="16Gi", **attributes):
    attributes = {key: {"string": value} for key, value in ({"type": "gpu"} | attributes).items()}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def gpu(index, **fields):
    """A card in a DeviceReport."""
    card = {"kind": "GPU", "vendor": "nvidia", "index": index, "id": f"GPU-{index}", "model": "T4"}
    return card | {"memoryMib": 16384, "resources": ["nvidia.com/gpu"]} | fields


def specs(manifests):
    return {part["metadata"]["name"]: part["spec"] for part in manifests}


def summary(manifests):
    """How many providers there are of each description. A card without inventory is `cut`."""
    found, described = specs(manifests), Counter()
    for name, spec in found.items():
        if not (device := spec.get("device")):
            continue
        traits = spec.get("traits", ())
        unit = found.get(f"{name}.pgpu") or found.get(f"{name}.fpga")
        memory = found.get(f"{name}.custom-gpu-memory-mb", {}).get("total") or device.get("memoryMib")
        words = [
            "slice" if "CUSTOM_GPU_SLICE" in traits else device["kind"] if unit else "cut",
            device.get("model"),
            memory,
            unit and "allocationRatio" in unit and f"x{unit['allocationRatio']}",
            *(
                trait.split("_", 2)[2].lower()
                for trait in traits
                if trait.startswith(("CUSTOM_LINK_", "CUSTOM_FPGA_SHELL_", "CUSTOM_FPGA_FUNCTION_"))
            ),
            "COMPUTE_STATUS_DISABLED" in traits and "disabled",
        ]
        described[" ".join(map(str, filter(None, words)))] += 1
    return dict(described)
