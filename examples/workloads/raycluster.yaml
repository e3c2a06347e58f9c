# A head with no card and two workers, which start together or not at all.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: tune}
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        schedulerName: kubeplace
        containers:
        - name: head
          image: example.com/ray    # yours, with Ray
          resources:
            limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
  - groupName: gpu
    replicas: 2
    rayStartParams: {}
    template:
      spec:
        schedulerName: kubeplace
        containers:
        - name: worker
          image: example.com/ray
          resources:
            limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: 8}
