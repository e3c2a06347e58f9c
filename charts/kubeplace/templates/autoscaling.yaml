{{- if .Values.autoscaling.enabled }}
# The cluster autoscaler ignores pods below -10.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "kubeplace.clusterMetadata" (list . "placeholder") | nindent 2 }}
value: -1
preemptionPolicy: Never
description: For the pods by which kubeplace asks autoscalers for nodes.
{{- end }}
