{{- /* The name of the Secret with the API's certificate, or nothing if each pod signs its own. Takes $. */}}
{{- define "kubeplace.visibilitySecret" -}}
{{- $tls := .Values.visibility.tls | default dict }}
{{- $tls.secretName | default (empty ($tls.certManager).enabled | ternary "" (printf "%s-visibility-tls" (include "kubeplace.name" .))) }}
{{- end }}
{{- if (.Values.visibility).enabled }}
{{- $this := list . "visibility" }}
{{- $name := include "kubeplace.name" . }}
{{- $tls := .Values.visibility.tls | default dict }}
{{- $managed := ($tls.certManager).enabled }}
{{- $secret := include "kubeplace.visibilitySecret" . }}
{{- if and $secret (not $managed) (not $tls.caBundle) }}
{{- fail "visibility.tls.secretName needs visibility.tls.caBundle, the PEM of the authority that signed the certificate" }}
{{- else if and (not $secret) $tls.caBundle }}
{{- fail "visibility.tls.caBundle needs visibility.tls.secretName or visibility.tls.certManager.enabled" }}
{{- else if and ($tls.certManager).issuerRef (not $managed) }}
{{- fail "visibility.tls.certManager.issuerRef needs visibility.tls.certManager.enabled" }}
{{- else if and $managed $tls.caBundle (not $tls.certManager.issuerRef) }}
{{- fail "with cert-manager, visibility.tls.caBundle needs the issuer that it belongs to in visibility.tls.certManager.issuerRef" }}
{{- end }}
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.visibility.kubeplace.io
  labels:
    {{- include "kubeplace.labels" $this | nindent 4 }}
  {{- if and $managed (not $tls.caBundle) }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-visibility
  {{- end }}
spec:
  group: visibility.kubeplace.io
  version: v1alpha1
  # Below the 1000 of CRDs, so that kubectl prefers another project's resource of the same name.
  groupPriorityMinimum: 100
  versionPriority: 100
  service:
    name: {{ $name }}-console
    namespace: {{ .Release.Namespace | quote }}
    port: 8445
  {{- if $tls.caBundle }}
  caBundle: {{ b64enc $tls.caBundle }}
  {{- else if not $secret }}
  # Each pod signs its own certificate, and may write nothing to make it known.
  insecureSkipTLSVerify: true
  {{- end }}
---
# To read the one ConfigMap that says how to know the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
{{ include "kubeplace.subjects" (list . "console") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [visibility.kubeplace.io], resources: [cards, queue, timeline, usage, history, quotas, explanations], verbs: [list]}
# These are questions with a body. Nothing is stored.
- {apiGroups: [visibility.kubeplace.io], resources: [explanations, fits], verbs: [create]}
{{- if $managed }}
{{ include "kubeplace.certificate" (list . "visibility" (printf "%s-console" $name) $secret) }}
{{- end }}
{{- end }}
