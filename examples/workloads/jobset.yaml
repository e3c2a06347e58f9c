# Two Jobs of two workers each. All four start together or not at all.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: pretrain}
spec:
  replicatedJobs:
  - name: workers
    replicas: 2
    template:
      spec:
        parallelism: 2
        completions: 2
        template:
          spec:
            schedulerName: kubeplace
            containers:
            - name: worker
              image: example.com/trainer    # yours, with PyTorch and train.py
              command: [torchrun, --nnodes=4, --nproc-per-node=8, --rdzv-backend=c10d, "--rdzv-endpoint=pretrain-workers-0-0.pretrain:29400", train.py]
              resources:
                limits: {nvidia.com/gpu: 8}
