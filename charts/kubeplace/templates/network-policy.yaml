{{- if .Values.networkPolicy.enabled }}
{{- $components := list "extender" "operator" "agent" }}
{{- if .Values.rest.enabled }}{{ $components = append $components "rest" }}{{ end }}
{{- if .Values.admission.enabled }}{{ $components = append $components "admission" }}{{ end }}
{{- if or (.Values.console).enabled (.Values.visibility).enabled }}{{ $components = append $components "console" }}{{ end }}
{{- range .Values.cells }}{{ $components = printf "extender-%s" . | append $components }}{{ end }}
{{- range $component := $components }}
---
# Egress is left open: the API server's address is not known to a chart.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kubeplace.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubeplace.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 9443}]
    {{- with $.Values.networkPolicy.metricsFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- if eq $component "admission" }}
  - ports: [{port: 8443}]
    {{- with $.Values.networkPolicy.admissionFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- if and (eq $component "console") ($.Values.console).enabled }}
  - ports: [{port: 8444}]
    {{- with $.Values.networkPolicy.consoleFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- if and (eq $component "console") ($.Values.visibility).enabled }}
  - ports: [{port: 8445}]
    {{- with $.Values.networkPolicy.visibilityFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- if eq $component "rest" }}
  - ports: [{port: 8778}]
    {{- with $.Values.networkPolicy.restFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
  {{- if and (eq $component "extender") (eq $.Values.mode "service") }}
  - ports: [{port: 8888}]
    {{- with $.Values.networkPolicy.extenderFrom }}
    from: {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
