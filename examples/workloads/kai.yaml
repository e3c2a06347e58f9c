# Three pods that name the KAI scheduler's PodGroup, and so start together or not at all.
apiVersion: scheduling.run.ai/v2alpha2
kind: PodGroup
metadata: {name: distil}
spec: {minMember: 3}
---
apiVersion: batch/v1
kind: Job
metadata: {name: distil}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations: {pod-group-name: distil}
    spec:
      schedulerName: kubeplace
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/trainer    # yours
        resources:
          limits: {nvidia.com/gpu: 8}
