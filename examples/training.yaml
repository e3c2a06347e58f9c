# Two workers of two cards each, which start together or not at all.
apiVersion: v1
kind: Service
metadata: {name: training}
spec:
  clusterIP: None
  selector: {job-name: training}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
  annotations: {kubeplace.io/gang-size: "2"}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  # Without this, each pod that is preempted counts against backoffLimit.
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      annotations: {kubeplace.io/run-time: 6h}
    spec:
      schedulerName: kubeplace
      subdomain: training
      restartPolicy: Never
      containers:
      - name: worker
        image: example.com/trainer    # yours, with PyTorch and train.py
        command: [torchrun, --nnodes=2, --nproc-per-node=2, --rdzv-backend=c10d, "--rdzv-endpoint=training-0.training:29400", train.py]
        resources:
          limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 2}
