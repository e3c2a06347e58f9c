apiVersion: v1
kind: Pod
metadata:
  name: whole-card
  annotations:
    kubeplace.io/gpu-models: T4
spec:
  schedulerName: kubeplace
  containers:
  - name: main
    image: busybox
    resources:
      limits: {cpu: "4", nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: quarter-card
spec:
  schedulerName: kubeplace
  containers:
  - name: main
    image: busybox
    resources:
      limits: {cpu: "1", kubeplace.io/gpu-milli: 250}
---
apiVersion: v1
kind: Pod
metadata:
  name: by-memory
spec:
  schedulerName: kubeplace
  containers:
  - name: main
    image: busybox
    resources:
      limits: {cpu: "1", kubeplace.io/gpu-memory: 10Gi}
