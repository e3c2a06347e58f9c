{{- if .Values.admission.enabled }}
{{- $this := list . "admission" }}
{{- $name := printf "%s-admission" (include "kubeplace.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
webhooks:
- name: scheduler-name.kubeplace.io
  # The server adds its certificate and a path.
  clientConfig:
    service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, port: 8443}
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
        - --webhook={{ $name }}
        - --host=$(POD_IP)
        - --scheduler-name={{ .Values.schedulerName }}
        {{- include "kubeplace.monitorArgs" . | nindent 8 }}
        ports:
        - {name: monitor, containerPort: 9443}
        - {name: admission, containerPort: 8443}
        resources: {{ toJson .Values.admission.resources }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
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
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [{{ $name }}], verbs: [get, patch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
{{ include "kubeplace.grant" $this }}
{{- end }}
