# Two licence seats that node-a may use, and a pod that takes one.
apiVersion: kubeplace.io/v1alpha1
kind: ResourceProvider
metadata:
  name: licences
spec:
  traits: [MISC_SHARES_VIA_AGGREGATE]
  aggregates: [licensed]
---
apiVersion: kubeplace.io/v1alpha1
kind: Inventory
metadata:
  name: licences.custom-seat
spec:
  provider: licences
  resourceClass: CUSTOM_SEAT
  total: 2
---
# Apply with --server-side: this adds one field to the provider that the operator made.
apiVersion: kubeplace.io/v1alpha1
kind: ResourceProvider
metadata:
  name: node-a
spec:
  aggregates: [licensed]
---
apiVersion: v1
kind: Pod
metadata:
  name: licensed
  annotations:
    kubeplace.io/extra-specs: |
      resources:CUSTOM_SEAT: 1
spec:
  schedulerName: kubeplace
  containers:
  - name: main
    image: busybox
