{{- if .Values.agent.enabled }}
{{- $this := list . "agent" }}
{{- $name := printf "%s-agent" (include "kubeplace.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubeplace.metadata" $this | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
{{ include "kubeplace.grant" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [kubeplace.io], resources: [allocations], verbs: [get]}
- {apiGroups: [kubeplace.io], resources: [devicereports], verbs: [list, watch, create, patch]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [kubeplace.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [devicereports]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events]}
  matchConditions:
  - name: the-agent
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
  - name: nodes
    expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
  validations:
  - expression: >-
      [object, oldObject].all(o, o == null ||
      (request.kind.kind == "Event" ? o.?source.?host.orValue("") : o.metadata.name) in variables.nodes)
    message: an agent may write only for the node that its pod runs on
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "kubeplace.clusterMetadata" $this | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
