# Two made-up Nodes for the sandbox, which runs no kubelet and treats any Node as a live one.
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels:
    kubeplace.io/devices: managed
    nvidia.com/gpu.count: "2"
    nvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB
    nvidia.com/gpu.memory: "40960"
status:
  capacity: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-b
  labels:
    nvidia.com/gpu.product: Tesla-T4
    nvidia.com/gpu.memory: "15360"
status:
  capacity: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "2"}
