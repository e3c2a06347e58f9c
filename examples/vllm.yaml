# Two servers, each on half a card. vLLM takes its part of the whole card's memory, so tell it the share.
apiVersion: apps/v1
kind: Deployment
metadata: {name: vllm}
spec:
  replicas: 2
  selector: {matchLabels: {app: vllm}}
  template:
    metadata: {labels: {app: vllm}}
    spec:
      schedulerName: kubeplace
      containers:
      - name: server
        image: vllm/vllm-openai
        args: [--model=Qwen/Qwen2.5-1.5B-Instruct, --gpu-memory-utilization=0.45]
        ports: [{containerPort: 8000}]
        resources:
          limits: {cpu: "4", memory: 16Gi, kubeplace.io/gpu-milli: 500}
