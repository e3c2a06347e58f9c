# Two copies of a model that spans two nodes. Each copy, a leader and its worker, is a gang of its own.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    # There is no leaderTemplate, so the leader uses this one too.
    workerTemplate:
      spec:
        schedulerName: kubeplace
        containers:
        - name: server
          image: example.com/server    # yours; it finds the leader in $LWS_LEADER_ADDRESS
          resources:
            limits: {nvidia.com/gpu: 8}
