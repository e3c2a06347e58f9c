# What each recorded file yields, in the words of `summary` in machines.py.
nvidia-smi/a100-sxm4-v12.xml: {cut NVIDIA A100-SXM4-80GB 81920: 1, slice 19968: 4}
nvidia-smi/a10g.xml: {GPU NVIDIA A10G 23028: 1}
nvidia-smi/dual_2070-v13.xml: {GPU NVIDIA GeForce RTX 2070 8192: 2}
nvidia-smi/gt-1030.xml: {GPU NVIDIA GeForce GT 1030 1998: 1}
nvidia-smi/gtx-1070-ti.xml: {GPU GeForce GTX 1070 Ti 4096: 1}
nvidia-smi/gtx-1660-ti.xml: {GPU Graphics Device 5912: 1}
nvidia-smi/mock-gb200-ecc-injected.xml: {GPU NVIDIA GB200 196608: 1, GPU NVIDIA GB200 196608 disabled: 1}
# The card that is not lost has the same ECC errors as in the file above.
nvidia-smi/mock-gb200-lost.xml: {GPU NVIDIA GB200 196608 disabled: 2}
nvidia-smi/nvidia-a100.xml: {GPU NVIDIA A100-SXM4-40GB 40960: 1}
nvidia-smi/nvidia-h100.xml: {GPU NVIDIA H100 80GB HBM3 81559: 8}
nvidia-smi/nvidia-l40s.xml: {GPU NVIDIA L40S 46068: 1}
nvidia-smi/pro-6000-maxq-blackwell-v13.xml: {GPU NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition 97887: 1}
nvidia-smi/quadro-p2000-v12.xml: {GPU Quadro P2000 5120: 1}
nvidia-smi/quadro-p400.xml: {GPU Quadro P400 1998: 1}
nvidia-smi/rtx-3060-v12.xml: {GPU NVIDIA GeForce RTX 3060 12288: 1}
nvidia-smi/rtx-3080-v13.xml: {GPU NVIDIA GeForce RTX 3080 10240: 1}
nvidia-smi/rtx-3090-v12.xml: {GPU NVIDIA GeForce RTX 3090 24576: 1}
nvidia-smi/rtx-4000-sff-ada-v13.xml: {GPU NVIDIA RTX 4000 SFF Ada Generation 20475: 1}
nvidia-smi/tesla-t4.xml: {GPU Tesla T4 15360: 1}
nvidia-smi/list-L-h100-mig.txt:
  cut NVIDIA H100 80GB HBM3: 1
  slice NVIDIA H100 80GB HBM3 MIG 3g.40gb: 1
  slice NVIDIA H100 80GB HBM3 MIG 2g.20gb: 1
  slice NVIDIA H100 80GB HBM3 MIG 1g.10gb: 2

nodes/gfd-plain-h100.yaml: {GPU NVIDIA-H100-80GB-HBM3 81559: 1}
nodes/gfd-mig-mixed-h100.yaml:
  cut NVIDIA-H100-80GB-HBM3 81559: 1
  slice NVIDIA-H100-80GB-HBM3 MIG 3g.40gb 40320: 1
  slice NVIDIA-H100-80GB-HBM3 MIG 2g.20gb 20096: 1
  slice NVIDIA-H100-80GB-HBM3 MIG 1g.10gb 9984: 2
nodes/gfd-mig-single-a100.yaml: {cut A100-PCIE-40GB: 1, slice A100-PCIE-40GB MIG 1g.5gb 4864: 7}
nodes/gfd-memory-bytes-a100.yaml: {GPU NVIDIA-A100-SXM4-40GB 40536: 1}
nodes/gfd-timeslice-shared-t4.yaml: {GPU Tesla-T4 x4: 4}
nodes/gfd-timeslice-renamed-t4.yaml: {GPU Tesla-T4 x4: 4}
nodes/gfd-mig-mixed-name-mismatch.yaml: {cut: 8, slice MIG 3g.20gb 20096: 16}
nodes/gfd-mig-stale-resources.yaml: {cut: 2, slice MIG 1g.10gb: 6, slice MIG 2g.20gb: 4}
nodes/gfd-mig-single-invalid.yaml: {says: [single strategy]}
nodes/gfd-unhealthy-h100.yaml: {GPU NVIDIA-H100-80GB-HBM3 81559: 7, GPU NVIDIA-H100-80GB-HBM3 81559 disabled: 1}
nodes/nfd-class-vendor-no-plugin.yaml: {says: [nvidia hardware]}
nodes/nfd-vendor-only.yaml: {says: [nvidia hardware]}
nodes/nfd-fpga.yaml: {says: [intel hardware, xilinx hardware]}
nodes/gke-h100.yaml: {GPU nvidia-h100-mega-80gb: 8}
nodes/gke-timesharing-t4.yaml: {GPU nvidia-tesla-t4 x3: 1}
nodes/eks-karpenter-g5.yaml: {GPU a10g 22888: 4}
nodes/amd-legacy-vega.yaml: {GPU 16384: 1}
nodes/amd-mi300x.yaml: {GPU AMD_Instinct_MI300X_OAM 196608: 8}
nodes/amd-mi300x-partitioned.yaml:
  GPU AMD_Instinct_MI300X_OAM: 5
  cut AMD_Instinct_MI300X_OAM: 3
  slice AMD_Instinct_MI300X_OAM cpx_nps1: 24
nodes/intel-gpu-max1550.yaml: {GPU Max_1550: 2}
nodes/intel-igpu-shared.yaml: {GPU x10: 1}
nodes/fpga-intel-region.yaml:
  FPGA region-ce48969398f05f33946d560708be108a shell_ce48969398f05f33946d560708be108a: 1
nodes/fpga-intel-af.yaml:
  ? FPGA af-695.d84.aVKNtusxV3qMNmj5-qCB9thCTcSko8QT-J5DNoP5BAs
    function_d8424dc4a4a3c413f89e433683f9040b shell_69528db6eb31577a8c3668f9faa081f6
  : 1
nodes/fpga-intel-af-old.yaml:
  FPGA af-f7df405cbd7acf7222f144b0b93acd18 function_f7df405cbd7acf7222f144b0b93acd18: 1
nodes/fpga-alveo-amd-com.yaml:
  FPGA xilinx_u200_gen3x16_xdma_base_2-0 shell_xilinx_u200_gen3x16_xdma_base_2: 1
  FPGA xilinx_u50_gen3x16_xdma_base_5-0 shell_xilinx_u50_gen3x16_xdma_base_5: 1
nodes/fpga-xilinx-com.yaml: {FPGA fpga-xilinx_vcu1525_dynamic_5_1-1521279439 shell_xilinx_vcu1525_dynamic_5_1: 1}
nodes/hami-comma7-v100.yaml: {GPU Tesla V100-PCIE-32GB 32768 x10 numa_0: 2}
nodes/hami-json-gtx1050.yaml: {GPU NVIDIA GeForce GTX 1050 4096 x10 numa_0: 2}
nodes/hami-json-unhealthy.yaml:
  GPU NVIDIA GeForce GTX 1050 4096 x10 numa_0: 1
  GPU NVIDIA GeForce GTX 1050 4096 x10 numa_1 disabled: 1

resourceslices/nvidia-h100-2nodes.yaml: {GPU NVIDIA H100 80GB HBM3 81559: 16}
resourceslices/nvidia-compute-domain.yaml: {}
resourceslices/dra-example-driver.yaml: {GPU LATEST-GPU-MODEL 81920: 8}
resourceslices/nvidia-mig-static.yaml: {cut NVIDIA A100-PCIE-40GB: 1, slice NVIDIA A100-PCIE-40GB MIG 1g.5gb 4864: 7}
resourceslices/nvidia-mig-and-parent.yaml:
  cut NVIDIA A100-PCIE-40GB 40960: 1
  slice NVIDIA A100-PCIE-40GB MIG 1g.5gb 4864: 2
resourceslices/nvidia-mig-dynamic-k8s134.yaml: {GPU NVIDIA A100-PCIE-40GB 40192: 1}
resourceslices/nvidia-mig-dynamic-k8s135.yaml: {GPU NVIDIA A100-PCIE-40GB 40192: 1}
resourceslices/nvidia-vfio.yaml: {GPU NVIDIA A100-PCIE-40GB 40960 numa_0: 1}

# Two fully linked fours, and a link from each card to its opposite in the other four.
topology/topo-8gpu-nvlink-mesh.txt:
  GPU nvlink_0 nvlink_1: 1
  GPU nvlink_0 nvlink_2: 1
  GPU nvlink_0 nvlink_3: 1
  GPU nvlink_0 nvlink_4: 1
  GPU nvlink_1 nvlink_5: 1
  GPU nvlink_2 nvlink_5: 1
  GPU nvlink_3 nvlink_5: 1
  GPU nvlink_4 nvlink_5: 1
topology/topo-4gpu-pcie-2numa.txt: {GPU numa_0: 2, GPU numa_1: 2}
topology/topo-4gpu-gb300-nvswitch.txt: {GPU numa_0 nvlink_0: 2, GPU numa_1 nvlink_0: 2}
topology/topo-8gpu-nvswitch-assembled.txt: {GPU numa_0 nvlink_0: 4, GPU numa_1 nvlink_0: 4}
topology/sysfs-pci-nvidia-vr-nvl72.txt: {GPU Tesla T4 16384 numa_0: 2, GPU Tesla T4 16384 numa_1: 2}

fpga/sysfs-n6000-dfl.json: {"FPGA 8086:bcce shell_98b4d5bc98ba5f4b98d9a2841ccf11b0": 1}
fpga/sysfs-d5005-dfl.json:
  "FPGA 8086:0b2b function_f7df405cbd7acf7222f144b0b93acd18 shell_9346116da52d5ca8b06aa9a389ef7c8d": 1
fpga/sysfs-arria10-intel-fpga.json:
  "FPGA 8086:09c4 function_d8424dc4a4a3c413f89e433683f9040b shell_f64e598bea11517fa28e7bc65d885104": 1
fpga/xbutil-examine-assembled.json:
  FPGA xilinx_u55c_gen3x16_xdma_base_3 shell_xilinx_u55c_gen3x16_xdma_base_3: 1
  FPGA xilinx_u250_GOLDEN_5 shell_xilinx_u250_golden_5 disabled: 1
