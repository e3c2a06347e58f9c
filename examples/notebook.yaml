# A notebook on a quarter of a card.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook}
spec:
  selector: {matchLabels: {app: notebook}}
  template:
    metadata: {labels: {app: notebook}}
    spec:
      schedulerName: kubeplace
      containers:
      - name: jupyter
        image: example.com/pytorch-notebook    # yours
        ports: [{containerPort: 8888}]
        resources:
          limits: {cpu: "2", memory: 8Gi, kubeplace.io/gpu-milli: 250}
