# Two gangs that each need one of the racks in racks.yaml. The second is wider than any.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations: {kubeplace.io/gang-size: "3", kubeplace.io/gang-topology: example.com/rack}
spec:
  completions: 3
  parallelism: 3
  # Without this, each pod that is preempted counts against backoffLimit.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    spec:
      schedulerName: kubeplace
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/trainer
        resources:
          limits: {nvidia.com/gpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: too-wide
  annotations: {kubeplace.io/gang-size: "4", kubeplace.io/gang-topology: example.com/rack}
spec:
  completions: 4
  parallelism: 4
  template:
    spec:
      schedulerName: kubeplace
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/trainer
        resources:
          limits: {nvidia.com/gpu: 4}
