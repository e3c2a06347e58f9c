import json
import subprocess
import sys

import pytest

from kubeplace.api.reports import Card
from tests.discovery.machines import gpu_xml, plug, smi_xml, write_tree

GPU_CLASS, ACCELERATOR = "0x030200", "0x120000"
COMMAND = [sys.executable, "-P", "-m", "kubeplace.agent.probe"]

# Four cards and one without a handle. 0 and 1 share NVLink and a switch; 1 has MIG; 2 is ill; 3 is lost.
NVML = r"""
#include <stdio.h>
#include <string.h>
typedef unsigned long long big;
#define OUT(value) { *out = (value); return 0; }
#define ALIVE if (d == 4) return 15;
int nvmlInitWithFlags(int flags) { return INIT; }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlDeviceGetCount_v2(int *out) OUT(5)
int nvmlDeviceGetHandleByIndex_v2(int i, long *out) { if (i == 4) return 15; OUT(i + 1) }
int nvmlDeviceGetUUID(long d, char *s, int n) { sprintf(s, d > 9 ? "MIG-%ld" : "GPU-%ld", d - 1); return 0; }
int nvmlDeviceGetName(long d, char *s, int n) { strcpy(s, d > 9 ? "A100 MIG 1g.5gb" : "A100"); return 0; }
int nvmlDeviceGetMinorNumber(long d, int *out) OUT(4 - d)
int nvmlDeviceGetPciInfo_v3(long d, char *s) { sprintf(s + 36, "00000000:%02lX:00.0", d + 9); return 0; }
int nvmlDeviceGetCudaComputeCapability(long d, int *major, int *out) { *major = 8; OUT(0) }
int nvmlDeviceGetMemoryInfo_v2(long d, big *m) {
  ALIVE m[1] = (d > 9 ? 4864ULL : 40960ULL) << 20; m[2] = d > 9 ? 0 : 500 << 20; return 0;
}
int nvmlDeviceGetMigMode(long d, int *out, int *pending) OUT(d == 2)
int nvmlDeviceGetMaxMigDeviceCount(long d, int *out) OUT(7)
int nvmlDeviceGetMigDeviceHandleByIndex(long d, int i, long *out) { if (i != 2) return 6; OUT(21) }
int nvmlDeviceGetGpuInstanceId(long d, int *out) OUT(9)
int nvmlDeviceGetComputeInstanceId(long d, int *out) OUT(0)
int nvmlDeviceGetP2PStatus(long a, long d, int kind, int *out) { ALIVE OUT(kind == 2 && a + d == 3 ? 0 : 5) }
int nvmlDeviceGetTopologyCommonAncestor(long a, long d, int *out) { ALIVE OUT(a + d == 3 ? 20 : 30) }
int nvmlDeviceGetTotalEccErrors(long d, int kind, int span, big *out) OUT(d == 3 || kind != 1 || span != 0)
int nvmlDeviceGetRemappedRows(long d, int *a, int *b, int *pending, int *out) { *a = 1; OUT(d == 3) }
int nvmlDeviceGetUtilizationRates(long d, int *out) OUT(40)
int nvmlDeviceGetComputeRunningProcesses_v3(long d, int *count, big *out) {
  *count = 1; if (!out) return 7; out[0] = 77; out[1] = 300 << 20; return 0;
}
int nvmlDeviceGetFieldValues(long d, int n, int *field) { field[8] = d == 3 && *field == 230; return 0; }
"""


def probe(root, *flags):
    folders = f"--sysfs={root}/sys", f"--procfs={root}/proc", f"--driver-root={root}"
    found = json.loads(subprocess.run([*COMMAND, *folders, *flags], capture_output=True, check=True).stdout)
    return [Card.model_validate(card) for card in found["cards"]], found["problems"]


def install_nvml(root, init=0):
    (root / "usr/lib64").mkdir(parents=True)
    compiler = [
        "cc",
        "-shared",
        "-fPIC",
        f"-DINIT={init}",
        "-xc",
        "-",
        "-o",
        root / "usr/lib64/libnvidia-ml.so.1",
    ]
    try:
        subprocess.run(compiler, input=NVML, text=True, check=True)
    except FileNotFoundError:
        pytest.skip("the stand-in for NVML needs a C compiler")


def test_nvml_lists_processes(tmp_path):
    install_nvml(tmp_path)
    found = json.loads(
        subprocess.check_output([*COMMAND, f"--sysfs={tmp_path}", f"--driver-root={tmp_path}"])
    )
    assert found["usage"]["GPU-0"] == {"busyPercent": 40, "processes": [[77, 300]]}


def test_nvml(tmp_path):
    install_nvml(tmp_path)
    write_tree(tmp_path, {"proc/driver/nvidia-caps/mig-minors": "gpu2/gi9/access 7\ngpu2/gi9/ci0/access 8\n"})
    plug(tmp_path / "sys", "0000:0a:00.0", "0x10de", GPU_CLASS, {"numa_node": 1}, driver="nvidia")
    (whole, cut, ill, lost), problems = probe(tmp_path)
    assert whole == Card(
        kind="GPU", vendor="nvidia", index=0, id="GPU-0", model="A100", memory_mib=40960, reserved_mib=500,
        compute_capability="8.0", pci_address="0000:0a:00.0", numa_node=1, paths=["/dev/nvidia3"],
        resources=["nvidia.com/gpu"], nvlink_peers=["GPU-1"], pcie_peers=["GPU-1"],
    )  # fmt: skip
    (part,) = cut.slices
    assert (part.id, part.memory_mib, part.resources) == ("MIG-20", 4864, ["nvidia.com/mig-1g.5gb"])
    assert part.paths == ["/dev/nvidia2", "/dev/nvidia-caps/nvidia-cap7", "/dev/nvidia-caps/nvidia-cap8"]
    assert all(sign in ill.problem for sign in ("ECC", "remapped", "Reset"))
    assert "lost" in lost.problem
    assert problems == ["NVML: GPU 4: GPU is lost"]
    assert probe(tmp_path, "--no-nvidia") == ([], [])


def test_links_to_the_driver_are_followed_as_the_host_would(tmp_path):
    install_nvml(tmp_path)
    library, alternative = tmp_path / "usr/lib64/libnvidia-ml.so.1", tmp_path / "etc/alternatives/nvml"
    library.rename(library.with_name("current"))
    alternative.parent.mkdir(parents=True)
    alternative.symlink_to("../../usr/lib64/current")
    library.symlink_to("/etc/alternatives/nvml")
    assert len(probe(tmp_path)[0]) == 4


def test_nvidia_smi_stands_in_when_nvml_fails(tmp_path):
    install_nvml(tmp_path, init=18)
    script = f"#!/bin/sh\n[ \"$*\" = '-q -x' ] && cat {tmp_path}/xml\nexit 15\n"
    write_tree(tmp_path, {"xml": smi_xml(gpu_xml(0), gpu_xml(1)), "bin/nvidia-smi": script})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    for bus, driver in (("0a", "nvidia"), ("0b", "nvidia"), ("0c", "nvidia"), ("0d", "vfio-pci")):
        plug(tmp_path / "sys", f"0000:{bus}:00.0", "0x10de", GPU_CLASS, driver=driver, port="0000:00:01.0")
    cards, problems = probe(tmp_path)
    assert [(card.id, card.pcie_peers) for card in cards] == [("GPU-0", ["GPU-1"]), ("GPU-1", ["GPU-0"])]
    assert problems == ["the NVIDIA driver does not list the GPU at 0000:0c:00.0"]


def test_a_driver_that_fails_is_a_problem_only_with_its_hardware_and_hides_no_other(tmp_path):
    install_nvml(tmp_path, init=9)
    plug(tmp_path / "sys", "0000:01:00.0", "0x10de", "0x060400")
    plug(tmp_path / "sys", "0000:02:00.0", "0x1002", "0x030000")
    plug(tmp_path / "sys", "0000:03:00.0", "0x8086", ACCELERATOR)
    assert probe(tmp_path) == ([], [])
    plug(tmp_path / "sys", "0000:0a:00.0", "0x10de", GPU_CLASS)
    plug(tmp_path / "sys", "0000:0b:00.0", "0x1002", ACCELERATOR)
    plug(tmp_path / "sys", "0000:0c:00.0", "0x8086", "0x038000", {"drm/renderD128/dev": ""}, driver="xe")
    (card,), (nvidia, amd) = probe(tmp_path)
    assert (card.index, card.resources, card.paths) == (1, ["gpu.intel.com/xe"], ["/dev/dri/renderD128"])
    assert "0000:0a:00.0 cannot be read: NVML: Driver Not Loaded; there is no nvidia-smi" in nvidia
    assert "AMD GPU at 0000:0b:00.0" in amd


def test_amd_cards_and_partitions(tmp_path):
    for number, mode in enumerate(("SPX", "DPX")):
        files = {"product_name": "MI300X", "mem_info_vram_total": 192 << 30, "numa_node": -1}
        files |= {"current_compute_partition": mode, "current_memory_partition": "NPS1"}
        files |= {f"drm/card{number}/dev": "", f"drm/renderD{128 + 8 * number}/dev": ""}
        plug(tmp_path / "sys", f"0000:0{number + 1}:00.0", "0x1002", ACCELERATOR, files, driver="amdgpu")
    for number, (location, minor) in enumerate(((0, 0), (256, 128), (512, 136), (513, 137))):
        files = {"properties": f"domain 0\nlocation_id {location}\ndrm_render_minor {minor}\n"}
        files["mem_banks/0/properties"] = f"size_in_bytes {96 << 30}\n"
        write_tree(tmp_path / f"sys/class/kfd/kfd/topology/nodes/{number}", files)
    (whole, cut), problems = probe(tmp_path, "--no-nvidia")
    assert (whole.memory_mib, whole.numa_node, cut.index, problems) == (196608, None, 1, [])
    assert whole.resources == ["amd.com/gpu", "amd.com/spx_nps1"]
    assert whole.paths == ["/dev/kfd", "/dev/dri/card0", "/dev/dri/renderD128"]
    assert [(part.memory_mib, part.resources, part.paths[-1]) for part in cut.slices] == [
        (98304, ["amd.com/dpx_nps1"], f"/dev/dri/renderD{minor}") for minor in (136, 137)
    ]


def test_fpgas(tmp_path):
    sysfs, interface, function = tmp_path / "sys", "1" * 32, "2" * 32
    user = {"user_pf": "", "ready": "0x1", "drm/renderD129/dev": "", "xclbinuuid": "33333333-" + "3" * 24}
    plug(sysfs, "0000:01:00.0", "0x10ee", ACCELERATOR, {"mgmt_pf": ""})
    plug(
        sysfs,
        "0000:01:00.1",
        "0x10ee",
        ACCELERATOR,
        user | {"rom.u.0/VBNV": "xilinx_u50", "rom.u.0/timestamp": 7},
    )
    plug(sysfs, "0000:02:00.0", "0x10ee", ACCELERATOR, {"mgmt_pf": ""})
    region = "fpga_region/region0"
    files = {f"{region}/dfl-fme.0/dfl-fme-region.0/fpga_region/region1/compat_id": interface}
    plug(sysfs, "0000:03:00.0", "0x8086", ACCELERATOR, files | {f"{region}/dfl-port.0/afu_id": function})
    (alveo, golden, intel), problems = probe(tmp_path, "--no-nvidia")
    assert (alveo.id, alveo.shell, alveo.functions, alveo.problem) == (
        "0000:01:00.1",
        "xilinx_u50",
        ["3" * 32],
        None,
    )
    assert (alveo.paths, alveo.resources[0]) == (["/dev/dri/renderD129"], "amd.com/xilinx_u50-7")
    assert "not ready" in golden.problem
    assert (intel.index, intel.shell, intel.functions, intel.paths) == (
        2,
        interface,
        [function],
        ["/dev/dfl-port.0"],
    )
    assert (intel.resources[0], problems) == (f"fpga.intel.com/region-{interface}", [])


def test_the_probe_loads_no_heavy_library():
    code = "import sys, kubeplace.agent.probe, kubeplace.agent.nvml; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert {"kubernetes", "kopf", "aiohttp", "numpy"}.isdisjoint(loaded.stdout.split())
