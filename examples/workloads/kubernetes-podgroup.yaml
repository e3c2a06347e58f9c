# Three pods that name Kubernetes' own PodGroup, and so start together or not at all.
# It needs Kubernetes 1.37 with the feature gate GenericWorkload. On 1.36 the version is v1alpha2.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: evaluate}
spec:
  schedulingPolicy:
    gang: {minCount: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: evaluate}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    spec:
      schedulingGroup: {podGroupName: evaluate}
      schedulerName: kubeplace
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/trainer    # yours
        resources:
          limits: {nvidia.com/gpu: 8}
