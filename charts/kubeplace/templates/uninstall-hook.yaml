{{- define "kubeplace.afterDelete" -}}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.uninstall.hook }}
{{- $this := list . "uninstall" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
  {{- include "kubeplace.afterDelete" 0 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
  {{- include "kubeplace.afterDelete" 0 | nindent 2 }}
rules:
- {apiGroups: [kubeplace.io], resources: [allocations], verbs: [get, list, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
  {{- include "kubeplace.afterDelete" 0 | nindent 2 }}
{{ include "kubeplace.grant" $this }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
  {{- include "kubeplace.afterDelete" 1 | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    spec:
      {{- include "kubeplace.podSpec" $this | nindent 6 }}
      restartPolicy: Never
      containers:
      - name: uninstall
        {{- include "kubeplace.image" . | nindent 8 }}
        args: [uninstall]
        resources: {{ toJson .Values.operator.resources }}
{{- end }}
