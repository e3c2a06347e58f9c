# A master and two workers, which start together or not at all.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: resnet}
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &template
        spec:
          schedulerName: kubeplace
          containers:
          - name: pytorch
            image: example.com/trainer    # yours, with PyTorch and train.py
            command: [torchrun, train.py]
            resources:
              limits: {nvidia.com/gpu: 8}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *template
