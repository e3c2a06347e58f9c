{{/* The rules for reading the owners whose pods are a gang. Takes $. */}}
{{- define "kubeplace.ownerRules" -}}
# These say how large a gang is. A kind is watched only while the cluster serves it.
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
- {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: [list, watch]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [podgroups, workloads], verbs: [list, watch]}
{{- range (.Values.gangs).kinds }}
- {apiGroups: [{{ quote .group }}], resources: [{{ quote .plural }}], verbs: [list, watch]}
{{- end }}
{{- end }}
