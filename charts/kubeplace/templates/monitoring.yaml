{{- $this := list . "metrics" }}
{{- $monitoring := .Values.monitoring }}
{{- define "kubeplace.monitoringMetadata" -}}
{{ include "kubeplace.metadata" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kubeplace
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
  ports:
  - {name: monitor, port: 9443, targetPort: monitor}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
rules:
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- with $monitoring.serviceMonitor.serviceAccount }}
{{- if .name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "kubeplace.name" $ }}-metrics}
subjects:
- {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ .namespace | default $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kubeplace.monitoringMetadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kubeplace.selector" $this | nindent 6 }}
  endpoints:
  - port: monitor
    scheme: https
    bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    # Each pod signs its own certificate, as kube-scheduler does.
    tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kubeplace.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "RUNBOOK" $monitoring.rules.runbookUrl | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kubeplace.monitoringMetadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  kubeplace.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
