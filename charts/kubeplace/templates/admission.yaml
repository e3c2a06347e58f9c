{{- if .Values.admission.enabled }}
{{- $this := list . "admission" }}
{{- $name := printf "%s-admission" (include "kubeplace.name" .) }}
{{- $tls := .Values.admission.tls | default dict }}
{{- $managed := ($tls.certManager).enabled }}
{{- $secret := $tls.secretName | default (empty $managed | ternary "" (printf "%s-tls" $name)) }}
{{- if and $secret (not $tls.secretPath) }}
{{- fail "admission.tls.secretPath is how the server knows the API server: set it to the output of `openssl rand -hex 24`" }}
{{- else if and $secret (not $managed) (not $tls.caBundle) }}
{{- fail "admission.tls.secretName needs admission.tls.caBundle, the PEM of the authority that signed the certificate" }}
{{- else if and (not $secret) (or $tls.caBundle $tls.secretPath) }}
{{- fail "admission.tls.caBundle and secretPath need admission.tls.secretName or admission.tls.certManager.enabled" }}
{{- else if and ($tls.certManager).issuerRef (not $managed) }}
{{- fail "admission.tls.certManager.issuerRef needs admission.tls.certManager.enabled" }}
{{- else if and $managed $tls.caBundle (not $tls.certManager.issuerRef) }}
{{- fail "with cert-manager, admission.tls.caBundle needs the issuer that it belongs to in admission.tls.certManager.issuerRef" }}
{{- end }}
{{- /* Two names, so that a change of way replaces the object, and meets no field that a server has written. */}}
{{- $rule := empty $secret | ternary "admission" "admission-issued" }}
{{- $ruleName := printf "%s-%s" (include "kubeplace.name" .) $rule }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "kubeplace.clusterMetadata" (list . $rule) | nindent 2 }}
  {{- if and $managed (not $tls.caBundle) }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
- name: scheduler-name.kubeplace.io
  clientConfig:
    {{- with $tls.caBundle }}
    caBundle: {{ b64enc . }}
    {{- end }}
    service:
      name: {{ $name }}
      namespace: {{ .Release.Namespace | quote }}
      port: 8443
      {{- if $secret }}
      path: /{{ $tls.secretPath }}
      {{- else }}
      # The server adds a path, and its certificate.
      {{- end }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  namespaceSelector:
    matchLabels: {kubeplace.io/schedule: "true"}
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ .Release.Namespace | quote }}]}
  failurePolicy: Ignore
  timeoutSeconds: 3
  sideEffects: None
  admissionReviewVersions: [v1]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.admission.replicas }}
  selector:
    matchLabels:
      {{- include "kubeplace.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kubeplace.labels" $this | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "kubeplace.podSpec" $this | nindent 6 }}
      {{- include "kubeplace.spread" $this | nindent 6 }}
      containers:
      - name: admission
        {{- include "kubeplace.server" . | nindent 8 }}
        args:
        - admission
        - --webhook={{ $ruleName }}
        {{- if $secret }}
        - --tls-dir=/tls
        {{- end }}
        - --host=$(POD_IP)
        - --scheduler-name={{ .Values.schedulerName }}
        {{- include "kubeplace.monitorArgs" . | nindent 8 }}
        ports:
        - {name: monitor, containerPort: 9443}
        - {name: admission, containerPort: 8443}
        resources: {{ toJson .Values.admission.resources }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $secret }}
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
      volumes:
      {{- if $secret }}
      - {name: tls, secret: {secretName: {{ quote $secret }}}}
      {{- end }}
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "kubeplace.selector" $this | nindent 4 }}
  ports:
  - {name: admission, port: 8443, targetPort: admission}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
rules:
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ $ruleName }}], verbs: [get{{ if not $secret }}, patch{{ end }}]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
{{ include "kubeplace.grant" $this }}
{{- if $managed }}
{{ include "kubeplace.certificate" (list . "admission" $name $secret) }}
{{- end }}
{{- end }}
