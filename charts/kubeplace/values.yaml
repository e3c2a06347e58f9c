# scheduler: run a second kube-scheduler, with the extender beside it on localhost.
# service: serve only the extender, with mutual TLS, for a kube-scheduler of your own.
mode: scheduler
# Pods ask for this in spec.schedulerName.
schedulerName: kubeplace
# Each gets a scheduler and an extender of its own, named schedulerName-CELL, for the nodes labelled
# kubeplace.io/cell=CELL.
cells: []

image:
  # A published chart names its own image. For a checkout's, run `make image` and push to a registry of yours.
  repository: kubeplace
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
# json or text
logFormat: json

crds:
  install: true

podSecurity:
  # Render the release's Namespace, labelled privileged for the agent, or restricted without it: see docs/install.md.
  # Uninstalling leaves it in place.
  labelNamespace: false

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
  # Keep card pods off a managed node until its agent has reported. Off is for Nodes without machines.
  requireAgent: true
  # Evict a pod that uses more of a card's memory than its share. It gets an Event in any case.
  evictOverShare: false
  # After this long, past use counts half in a quota's fair share: see docs/history.md.
  halfLifeSeconds: 86400
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# Lets the operator evict pods for those of a higher priority, for guarantees, and spot pods: see docs/sharing.md.
preemption:
  enabled: true
  # A gang that has had too few members for this long is evicted.
  gangSeconds: 60
  # Warn a pod whose cards have been idle for this long, and then count it as spot: see docs/idle-cards.md.
  # 0 is never, and the least other value is 600. It needs the agent.
  idleSeconds: 0
  # The time between that warning and counting as spot.
  idleNoticeSeconds: 600
  # After a quota's reclaimGraceSeconds, delete a borrower despite its PodDisruptionBudget. Lets the operator delete any pod.
  overrideDisruptionBudgets: false

# See docs/queue.md.
queue:
  # No further room is held for blocked workloads once this share of all nodes is held. 0 holds none.
  heldShare: 0.1
  # The same for one tenant.
  tenantHeldShare: 0.05
  # Evict a pod that was let into held room on its declared run time, and overruns it, when the holder is due.
  # It needs preemption.enabled.
  evictOverruns: false

# JobSets, LeaderWorkerSets, PyTorchJobs, MPIJobs, RayClusters and PodGroups start whole: see docs/install.md.
gangs:
  # Evict such a gang whole, and when it has too few members, as if it had been declared by annotation.
  evictInferred: false
  # How long room is held for members that their controller creates later, such as a leader's workers.
  holdSeconds: 600
  # The share of any resource that one tenant may hold for such members, unless it is for a single gang.
  heldShare: 0.5
  # More kinds whose pods are a gang.
  #   - group: kubeflow.org
  #     kind: TFJob
  #     plural: tfjobs
  #     ownerLabel: training.kubeflow.org/job-name
  #     matchLabels: {training.kubeflow.org/operator-name: tfjob-controller}
  #     replicaSpecsPath: spec.tfReplicaSpecs
  kinds: []

# Lets the operator run Audits, and evict pods for the ActionPlans that are approved: see docs/audits.md.
optimiser:
  enabled: false

# Sets schedulerName on the new pods of namespaces labelled kubeplace.io/schedule=true: see docs/neighbours.md.
admission:
  enabled: false
  replicas: 2
  # By default the server signs its own certificate, and patches it into the webhook's configuration.
  # With a Secret or cert-manager it patches nothing: see docs/install.md.
  tls:
    # A Secret with tls.crt and tls.key. With cert-manager, the Secret that it writes, and optional.
    secretName: ""
    # The PEM of the authority that signed the certificate. With cert-manager it is optional, and else injected.
    caBundle: ""
    # The server answers only callers that know this. Both ways need it: `openssl rand -hex 24`.
    secretPath: ""
    certManager:
      enabled: false
      # Such as {kind: ClusterIssuer, name: internal}. Default: an authority of the release's own.
      issuerRef: {}
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 512Mi}

# Refuses new pods that ask for cards and bypass kubeplace, and with it their quota: see docs/install.md.
# It needs Kubernetes 1.30.
quotaGuard:
  enabled: false
  # Deny, or Warn to admit them with a warning.
  action: Deny
  # A label selector. Default: every namespace but kube-system and the release's.
  namespaceSelector: {}
  # Refuse such pods with ResourceClaims too, whatever devices those are for.
  claims: true
  # Claims pass in these, where DRA drivers run pods of their own, such as NVIDIA's ComputeDomain daemons.
  driverNamespaces: [dra-driver-nvidia-gpu, nvidia-dra-driver-gpu, gpu-operator]

# Asks the cluster autoscaler or Karpenter for the nodes of your NodeTemplates: see docs/autoscaling.md.
autoscaling:
  enabled: false
  image: registry.k8s.io/pause:3.10

# It runs on the nodes that have the label kubeplace.io/devices, and is privileged: see docs/agent.md.
agent:
  enabled: true
  # Default: the image above. Yours can add the tools that program FPGAs.
  image: ""
  # Where to look for NVIDIA's driver first. The agent finds it in the usual places by itself.
  driverRoot: /
  # How many of the vendor's resource name, such as nvidia.com/gpu, a managed node advertises for each card.
  # 1 is the true count, and 0 is none. Default: 1 with gpuOperator.enabled, else 0.
  # A node's label kubeplace.io/slots-per-card overrides it.
  slotsPerCard: null
  # Hold a container to its share of memory by a cgroup limit, where the driver has those.
  memoryLimits: true
  # What goes with NVIDIA's cards: none, or some of gds,mofed,gdrcopy. auto goes by the loaded modules.
  gpuDirect: auto
  kubeletDir: /var/lib/kubelet
  # Where the container runtime finds the plugins that it starts itself. Empty leaves the host alone.
  nriPluginDir: /opt/nri/plugins
  # Each is {function, shell, id, command}.
  bitstreams: []
  extraArgs: []
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 20m, memory: 128Mi}
    limits: {memory: 512Mi}

# NVIDIA's GPU Operator: see docs/agent.md.
gpuOperator:
  # Turn its device plugin off on managed nodes and on again, and evict the pods that its driver upgrades
  # overlook. The operator may then label nodes and evict pods.
  enabled: false

# Kueue: see docs/kueue.md.
kueue:
  # List the sums of their cards on the managed Nodes of topology-aware flavors, so that Kueue admits shares
  # there. The operator may then patch the status of Nodes.
  listShares: false

# The web console, in which each user signs in with a Kubernetes token and sees what RBAC lets them.
# Its pods also serve the visibility API, so replicas and resources are for both.
console:
  enabled: false
  replicas: 2
  # The URL of a Prometheus with the cards' metrics, for what each card really uses.
  prometheus: ""
  # The node label by which the cards are grouped into racks.
  rackLabel: ""
  tls:
    # A Secret with tls.crt and tls.key for the pages. Default: each pod signs its own, and browsers warn.
    secretName: ""
  resources:
    requests: {cpu: 200m, memory: 768Mi}
    limits: {memory: 6Gi}

# An aggregated API, visibility.kubeplace.io, that gives those who may view a namespace their queue, usage, quota
# and explanations. While it is down, Kubernetes cannot finish deleting any namespace.
visibility:
  enabled: false
  # By default each pod signs its own certificate, and the API server does not verify it (insecureSkipTLSVerify).
  # Whoever can intercept its calls could then read the questions and forge the answers.
  # To go back to that default from cert-manager, delete the APIService first: it keeps the injected caBundle.
  tls:
    # A Secret with tls.crt and tls.key, for the name of the console's Service, such as
    # kubeplace-console.NAMESPACE.svc. With cert-manager, the Secret that it writes, and optional.
    secretName: ""
    # The PEM of the authority that signed the certificate. With cert-manager it is optional, and else injected.
    caBundle: ""
    certManager:
      enabled: false
      # Such as {kind: ClusterIssuer, name: internal}. Default: an authority of the release's own.
      issuerRef: {}

# OpenStack Placement's HTTP API: see docs/rest.md.
rest:
  enabled: false
  replicas: 1
  # An existing namespace for its consumers' Allocations. Default: the release's.
  namespace: ""
  tls:
    # A Secret with tls.crt and tls.key.
    secretName: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

# More names by which pods ask for cards, or another unit for a known one: see docs/asking.md.
#   aliyun.com/gpu-mem: {means: memory, unit: 1Mi}
requestNames: {}

# For the pods of the extender and the operator, which the default scheduler places.
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}

podDisruptionBudget:
  enabled: true

networkPolicy:
  enabled: true
  # NetworkPolicy peers. Empty admits any source; each port authenticates its callers.
  metricsFrom: []
  extenderFrom: []
  restFrom: []
  consoleFrom: []
  # The addresses that the API server calls from.
  admissionFrom: []
  # The same addresses, for the visibility API.
  visibilityFrom: []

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
