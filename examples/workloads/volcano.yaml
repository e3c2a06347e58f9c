# Three pods that name Volcano's PodGroup, and so start together or not at all.
# They come from a plain Job: Volcano's own Job creates no pods until Volcano's scheduler admits its group.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: embed}
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: embed}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: embed}
    spec:
      schedulerName: kubeplace
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/trainer    # yours
        resources:
          limits: {nvidia.com/gpu: 8}
