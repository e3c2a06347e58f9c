# scheduler: run a second kube-scheduler, with the extender beside it on localhost.
# service: serve only the extender, with mutual TLS, for a kube-scheduler of your own.
mode: scheduler
# Pods ask for this in spec.schedulerName.
schedulerName: kubeplace

image:
  # Build it with `make image`, and push it to a registry of yours.
  repository: kubeplace
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# json or text
logFormat: json

crds:
  install: true

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version, without a provider's suffix.
    tag: ""
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 4Gi}

extender:
  # In scheduler mode, each replica has its own kube-scheduler, and one of them leads.
  replicas: 2
  # In scheduler mode: pass only the best node for a pod without soft preferences.
  bestNodeOnly: true
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 2Gi}
  tls:
    # In service mode: a Secret with tls.crt, tls.key, and the clients' authority in ca.crt.
    secretName: ""

operator:
  # One is active, and the others wait for its Lease.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# For all of kubeplace's own pods, which the default scheduler places.
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  # NetworkPolicy peers. Empty admits any source; both ports authenticate their callers.
  metricsFrom: []
  extenderFrom: []

uninstall:
  # Run `kubeplace uninstall` in a Job after `helm uninstall`.
  hook: true

monitoring:
  # For the ServiceMonitor, the rules and the dashboard.
  labels: {}
  serviceMonitor:
    enabled: false
    # The account that Prometheus runs as, if it may not read /metrics already.
    serviceAccount: {name: "", namespace: ""}
  rules:
    enabled: false
    # Where your copy of docs/troubleshooting.md is served.
    runbookUrl: docs/troubleshooting.md
  dashboard:
    enabled: false
