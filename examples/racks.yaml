# Five made-up Nodes of 4 cards for the sandbox: three in the rack r1, and two in r2.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: r1-a
    labels: {example.com/rack: r1, nvidia.com/gpu.product: NVIDIA-GB200}
  status:
    capacity: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "4"}
- apiVersion: v1
  kind: Node
  metadata:
    name: r1-b
    labels: {example.com/rack: r1, nvidia.com/gpu.product: NVIDIA-GB200}
  status:
    capacity: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "4"}
- apiVersion: v1
  kind: Node
  metadata:
    name: r1-c
    labels: {example.com/rack: r1, nvidia.com/gpu.product: NVIDIA-GB200}
  status:
    capacity: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "4"}
- apiVersion: v1
  kind: Node
  metadata:
    name: r2-a
    labels: {example.com/rack: r2, nvidia.com/gpu.product: NVIDIA-GB200}
  status:
    capacity: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "4"}
- apiVersion: v1
  kind: Node
  metadata:
    name: r2-b
    labels: {example.com/rack: r2, nvidia.com/gpu.product: NVIDIA-GB200}
  status:
    capacity: {cpu: "144", memory: 960Gi, pods: "110", nvidia.com/gpu: "4"}
