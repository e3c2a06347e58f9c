{{- if .Values.rest.enabled }}
{{- $this := list . "rest" }}
{{- $namespace := .Values.rest.namespace | default .Release.Namespace }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.rest.replicas }}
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
      - name: rest
        {{- include "kubeplace.server" . | nindent 8 }}
        args:
        - rest
        - --host=$(POD_IP)
        - --tls-dir=/etc/kubeplace
        - --namespace={{ $namespace }}
        {{- include "kubeplace.monitorArgs" . | nindent 8 }}
        ports:
        - {name: monitor, containerPort: 9443}
        - {name: rest, containerPort: 8778}
        resources: {{ toJson .Values.rest.resources }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: tls, mountPath: /etc/kubeplace, readOnly: true}
      volumes:
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      - name: tls
        secret:
          secretName: {{ required "rest.enabled needs rest.tls.secretName" .Values.rest.tls.secretName | quote }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  # A replica reads its own writes at once, and another's a moment later.
  sessionAffinity: ClientIP
  selector:
    {{- include "kubeplace.selector" $this | nindent 4 }}
  ports:
  - {name: rest, port: 8778, targetPort: rest}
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
# Bound pods without a claim count too.
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [kubeplace.io], resources: [allocations], verbs: [list, watch]}
- {apiGroups: [kubeplace.io], resources: [resourceproviders, inventories], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [kubeplace.io], resources: [customnames], verbs: [list, watch, create, delete]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
{{ include "kubeplace.grant" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ $namespace | quote }}
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
rules:
- {apiGroups: [kubeplace.io], resources: [allocations], verbs: [get, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ $namespace | quote }}
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "kubeplace.name" . }}-rest}
{{ include "kubeplace.subjects" $this }}
{{- end }}
