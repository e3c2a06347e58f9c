{{- $name := include "kubeplace.name" . }}
{{- $own := eq .Values.mode "scheduler" }}
{{- if and .Values.cells (not $own) }}{{ fail "cells need mode=scheduler" }}{{ end }}
{{- range $cell := prepend .Values.cells "" }}
{{- $suffix := $cell | printf "-%s" | trimSuffix "-" }}
{{- $this := list $ (printf "extender%s" $suffix) }}
{{- $config := include "kubeplace.schedulerConfig" (list $ $cell) }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  replicas: {{ .Values.extender.replicas }}
  selector:
    matchLabels:
      {{- include "kubeplace.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kubeplace.labels" $this | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $config)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "kubeplace.podSpec" (list $ "extender") | nindent 6 }}
      {{- include "kubeplace.spread" $this | nindent 6 }}
      containers:
      - name: extender
        {{- include "kubeplace.gangServer" . | nindent 8 }}
        args:
        - extender
        - --scheduler-name={{ .Values.schedulerName }}{{ $suffix }}
        {{- include "kubeplace.monitorArgs" . | nindent 8 }}
        {{- if not .Values.preemption.enabled }}
        - --no-preemption
        {{- end }}
        {{- with $cell }}
        - --cell={{ . }}
        {{- end }}
        {{- if not $own }}
        - --host=$(POD_IP)
        - --tls-dir=/etc/kubeplace
        - --stock-allocator
        {{- else if .Values.extender.bestNodeOnly }}
        - --best-node-only
        {{- end }}
        ports:
        - {name: monitor, containerPort: 9443}
        {{- if not $own }}
        - {name: extender, containerPort: 8888}
        {{- end }}
        resources: {{ toJson .Values.extender.resources }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if not $own }}
        - {name: tls, mountPath: /etc/kubeplace, readOnly: true}
        {{- end }}
      {{- if $own }}
      {{- $version := regexFind "[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version | printf "v%s" }}
      - name: kube-scheduler
        image: {{ printf "%s:%s" .Values.scheduler.image.repository (.Values.scheduler.image.tag | default $version) | quote }}
        {{- include "kubeplace.restricted" . | nindent 8 }}
        command:
        - kube-scheduler
        - --config=/etc/kubeplace/config.yaml
        - --logging-format={{ .Values.logFormat }}
        - --authentication-skip-lookup
        {{- if .Values.autoscaling.enabled }}
        # Before 1.35 it does not retry a pod when the placeholder that repelled it has gone.
        - --pod-max-in-unschedulable-pods-duration=60s
        {{- end }}
        ports:
        - {name: scheduler, containerPort: 10259}
        livenessProbe:
          httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /healthz, port: scheduler, scheme: HTTPS}
        resources: {{ toJson .Values.scheduler.resources }}
        volumeMounts:
        - {name: config, mountPath: /etc/kubeplace, readOnly: true}
      {{- end }}
      volumes:
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
      {{- if $own }}
      - {name: config, configMap: {name: {{ $name }}-scheduler{{ $suffix }}}}
      {{- else }}
      - name: tls
        secret:
          secretName: {{ required "mode=service needs extender.tls.secretName" .Values.extender.tls.secretName | quote }}
      {{- end }}
---
{{- if $own }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kubeplace.metadata" (list . (printf "scheduler%s" $suffix)) | nindent 2 }}
data:
  config.yaml: |
    {{- $config | nindent 4 }}
{{- else }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
spec:
  # The replica that decided on a pod holds its room, so it should get the bind too.
  sessionAffinity: ClientIP
  selector:
    {{- include "kubeplace.selector" $this | nindent 4 }}
  ports:
  - {name: extender, port: 8888, targetPort: extender}
{{- end }}
{{- include "kubeplace.disruptionBudget" $this }}
{{- end }}
{{- end }}
