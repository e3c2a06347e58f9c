{{- $console := .Values.console | default dict }}
{{- $visible := (.Values.visibility).enabled }}
{{- if or $console.enabled $visible }}
{{- $this := list . "console" }}
{{- $pagesSecret := and $console.enabled ($console.tls).secretName }}
{{- $apiSecret := and $visible (include "kubeplace.visibilitySecret" .) }}
{{- $replicas := dig "replicas" 2 $console | int }}
{{- if and $visible (eq $replicas 0) }}
{{- fail "visibility.enabled needs console.replicas of at least 1: an API that is down blocks the deletion of every namespace" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      {{- include "kubeplace.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kubeplace.labels" $this | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "kubeplace.podSpec" $this | nindent 6 }}
      {{- include "kubeplace.spread" $this | nindent 6 }}
      containers:
      - name: console
        {{- include "kubeplace.gangServer" . | nindent 8 }}
        args:
        - console
        # `kubectl port-forward` connects to the pod's loopback.
        - --host=*
        - --bearer-tokens
        - --scheduler-name={{ .Values.schedulerName }}
        {{- if $console.enabled }}
        - --port=8444
        {{- else }}
        - --no-pages
        {{- end }}
        {{- if $pagesSecret }}
        - --tls-dir=/tls/pages
        {{- end }}
        {{- if $visible }}
        - --visibility-port=8445
        {{- end }}
        {{- if $apiSecret }}
        - --visibility-tls-dir=/tls/visibility
        {{- end }}
        {{- with $console.prometheus }}
        - {{ printf "--prometheus=%s" . | quote }}
        {{- end }}
        {{- with $console.rackLabel }}
        - --rack-label={{ . }}
        {{- end }}
        {{- include "kubeplace.monitorArgs" . | nindent 8 }}
        ports:
        - {name: monitor, containerPort: 9443}
        {{- if $console.enabled }}
        - {name: pages, containerPort: 8444}
        {{- end }}
        {{- if $visible }}
        - {name: visibility, containerPort: 8445}
        {{- end }}
        resources: {{ dig "resources" (dict "requests" (dict "cpu" "200m" "memory" "768Mi") "limits" (dict "memory" "6Gi")) $console | toJson }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $pagesSecret }}
        - {name: pages-tls, mountPath: /tls/pages, readOnly: true}
        {{- end }}
        {{- if $apiSecret }}
        - {name: visibility-tls, mountPath: /tls/visibility, readOnly: true}
        {{- end }}
      volumes:
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      {{- with $pagesSecret }}
      - {name: pages-tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
      {{- with $apiSecret }}
      - {name: visibility-tls, secret: {secretName: {{ quote . }}}}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "kubeplace.selector" $this | nindent 4 }}
  ports:
  {{- if $console.enabled }}
  - {name: pages, port: 8444, targetPort: pages, appProtocol: https}
  {{- end }}
  {{- if $visible }}
  - {name: visibility, port: 8445, targetPort: visibility, appProtocol: https}
  {{- end }}
{{- include "kubeplace.disruptionBudget" $this }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
---
# It reads and approves ActionPlans with the user's own token, so it has no right to them, and writes nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
- {apiGroups: [kubeplace.io], resources: [resourceproviders, inventories, allocations, devicereports], verbs: [list, watch]}
- {apiGroups: [kubeplace.io], resources: [placementpolicies, flavors, servergroups, aggregates, noderules], verbs: [list, watch]}
- {apiGroups: [kubeplace.io], resources: [placementquotas, runhistories, usagerecords], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
{{ include "kubeplace.ownerRules" . }}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses, resourceclaims, resourceclaimtemplates, devicetaintrules], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
# To learn who calls, and what they may see.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
{{ include "kubeplace.grant" $this }}
{{- end }}
