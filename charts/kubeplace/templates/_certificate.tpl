{{/* What has cert-manager keep a server's certificate in a Secret. Takes (list $ PURPOSE SERVICE SECRET).
PURPOSE is the key of the values that has `tls`, and names the objects. */}}
{{- define "kubeplace.certificate" -}}
{{- $root := first . }}
{{- $purpose := index . 1 }}
{{- $name := printf "%s-%s" (include "kubeplace.name" $root) $purpose }}
{{- $issuer := (get $root.Values $purpose).tls.certManager.issuerRef -}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "kubeplace.metadata" (list $root $purpose) | nindent 2 }}
spec:
  secretName: {{ last . | quote }}
  dnsNames: [{{ index . 2 }}.{{ $root.Release.Namespace }}.svc]
  usages: [digital signature, key encipherment, server auth]
  privateKey: {rotationPolicy: Always}
  issuerRef: {{ $issuer | default (dict "kind" "Issuer" "name" (printf "%s-ca" $name)) | toJson }}
{{- if not $issuer }}
---
# An authority of its own, so that renewing the server's certificate leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "kubeplace.metadata" (list $root (printf "%s-ca" $purpose)) | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "kubeplace.metadata" (list $root (printf "%s-ca" $purpose)) | nindent 2 }}
spec:
  isCA: true
  commonName: kubeplace {{ $purpose }}
  secretName: {{ $name }}-ca
  duration: 87600h0m0s
  # What it has signed stays valid when it is renewed.
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "kubeplace.metadata" (list $root (printf "%s-root" $purpose)) | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
