# For the sandbox: while frag-b is cordoned, two small pods take half of the only node of four cards.
apiVersion: v1
kind: Node
metadata:
  name: frag-a
  labels: {example: fragmented, kubeplace.io/devices: managed, nvidia.com/gpu.count: "4"}
status:
  capacity: {cpu: "32", memory: 128Gi, pods: "110"}
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: frag-b
  labels: {example: fragmented, kubeplace.io/devices: managed, nvidia.com/gpu.count: "2"}
spec: {unschedulable: true}
status:
  capacity: {cpu: "32", memory: 128Gi, pods: "110"}
  allocatable: {cpu: "32", memory: 128Gi, pods: "110"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: one-card, labels: {size: small}}
spec:
  replicas: 2
  selector: {matchLabels: {app: one-card}}
  template:
    metadata: {labels: {app: one-card}}
    spec:
      schedulerName: kubeplace
      nodeSelector: {example: fragmented}
      containers: [{name: main, image: pause, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: four-cards, labels: {size: large}}
spec:
  replicas: 0
  selector: {matchLabels: {app: four-cards}}
  template:
    metadata: {labels: {app: four-cards}}
    spec:
      schedulerName: kubeplace
      nodeSelector: {example: fragmented}
      containers: [{name: main, image: pause, resources: {limits: {nvidia.com/gpu: 4}}}]
