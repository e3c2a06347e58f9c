# The tests' Nodes have no machines, so nothing may taint them for missing heartbeats.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer:
    extraArgs: {disable-admission-plugins: TaintNodesByCondition}
  controllerManager:
    extraArgs: {controllers: "*,bootstrapsigner,tokencleaner,-nodelifecycle"}
