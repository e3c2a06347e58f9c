{{/* What all our pods' specs share. Takes (list $ COMPONENT). */}}
{{- define "kubeplace.podSpec" -}}
{{- $values := (first .).Values -}}
serviceAccountName: {{ include "kubeplace.name" (first .) }}-{{ last . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector:
  {{- merge (dict) $values.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 2 }}
{{- range $key := list "imagePullSecrets" "priorityClassName" "tolerations" }}
{{- with get $values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "kubeplace.spread" -}}
topologySpreadConstraints:
- maxSkew: 1
  topologyKey: kubernetes.io/hostname
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels:
      {{- include "kubeplace.selector" . | nindent 6 }}
{{- end }}

{{- define "kubeplace.disruptionBudget" -}}
{{- if (first .).Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kubeplace.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kubeplace.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* These take $. */}}
{{- define "kubeplace.restricted" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "kubeplace.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{ include "kubeplace.restricted" . }}
{{- end }}

{{- define "kubeplace.monitorArgs" -}}
- --log-format={{ .Values.logFormat }}
- --monitor-host=$(POD_IP)
- --monitor-port=9443
{{- end }}

{{- define "kubeplace.env" -}}
- name: POD_IP
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
{{- with .Values.requestNames }}
- name: KUBEPLACE_REQUEST_NAMES
  value: {{ toJson . | quote }}
{{- end }}
{{- end }}

{{- define "kubeplace.server" -}}
{{ include "kubeplace.image" . }}
env:
{{ include "kubeplace.env" . }}
{{ include "kubeplace.probes" . }}
{{- end }}

{{/* For the servers that know gangs. */}}
{{- define "kubeplace.gangServer" -}}
{{ include "kubeplace.image" . }}
env:
{{ include "kubeplace.env" . }}
{{- with (.Values.gangs).kinds }}
- name: KUBEPLACE_GANG_KINDS
  value: {{ toJson . | quote }}
{{- end }}
{{ include "kubeplace.probes" . }}
{{- end }}

{{- define "kubeplace.probes" -}}
livenessProbe:
  httpGet: {path: /healthz, port: monitor, scheme: HTTPS}
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: monitor, scheme: HTTPS}
  timeoutSeconds: 5
  periodSeconds: 5
{{- end }}
