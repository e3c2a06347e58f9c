apiVersion: kubeplace.io/v1alpha1
kind: Audit
metadata: {name: tidy}
spec:
  goal: defragment
