# Eight cards for the Jobs of one namespace, counted in thousandths. For whole cards to count against the same
# quota, add this to Kueue's own configuration:
#
#   resources:
#     transformations:
#     - {input: nvidia.com/gpu, strategy: Replace, outputs: {kubeplace.io/gpu-milli: 1000}}
#     - {input: kubeplace.io/gpu, strategy: Replace, outputs: {kubeplace.io/gpu-milli: 1000}}
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata: {name: gpus}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata: {name: gpus}
spec:
  namespaceSelector: {}
  resourceGroups:
  - coveredResources: [cpu, memory, kubeplace.io/gpu-milli]
    flavors:
    - name: gpus
      resources:
      - {name: cpu, nominalQuota: 64}
      - {name: memory, nominalQuota: 512Gi}
      - {name: kubeplace.io/gpu-milli, nominalQuota: 8000}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata: {name: gpus}
spec: {clusterQueue: gpus}
