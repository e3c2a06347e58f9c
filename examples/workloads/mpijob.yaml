# Two workers, and a launcher with no card that is created once they are ready.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: allreduce}
spec:
  slotsPerWorker: 8
  launcherCreationPolicy: WaitForWorkersReady
  # Without this, the workers keep their cards after the launcher has finished.
  runPolicy: {cleanPodPolicy: Running}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          schedulerName: kubeplace
          containers:
          - name: launcher
            image: example.com/mpi-trainer    # yours, with Open MPI, sshd and train.py
            command: [mpirun, --allow-run-as-root, -np, "16", python, train.py]
            resources:
              limits: {cpu: "1", memory: 2Gi}
    Worker:
      replicas: 2
      template:
        spec:
          schedulerName: kubeplace
          containers:
          - name: worker
            image: example.com/mpi-trainer
            resources:
              limits: {nvidia.com/gpu: 8}
