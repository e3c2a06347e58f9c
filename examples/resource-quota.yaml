# Kubernetes counts each name by itself, so this allows one card in shares, and shuts the other ways of asking.
apiVersion: v1
kind: ResourceQuota
metadata: {name: gpus}
spec:
  hard:
    requests.kubeplace.io/gpu-milli: 1000
    requests.kubeplace.io/gpu-memory: 0
    requests.kubeplace.io/gpu: 0
    requests.nvidia.com/gpu: 0
