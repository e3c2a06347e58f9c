{{- /* It runs only if our scheduler bound it, and passes only if it was bound with a claim. */}}
{{- if eq .Values.mode "scheduler" }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "kubeplace.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- omit (include "kubeplace.podSpec" (list . "test") | fromYaml) "serviceAccountName" | toYaml | nindent 2 }}
  automountServiceAccountToken: false
  schedulerName: {{ .Values.schedulerName | quote }}
  restartPolicy: Never
  containers:
  - name: test
    {{- include "kubeplace.image" . | nindent 4 }}
    command: [python, -c, "import os, sys; sys.exit(not os.environ['ALLOCATION'])"]
    env:
    - name: ALLOCATION
      valueFrom:
        fieldRef: {fieldPath: "metadata.annotations['kubeplace.io/allocation']"}
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 32Mi}
{{- end }}
