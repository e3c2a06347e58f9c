#!/usr/bin/env bash
# Installs the chart with the image $1 in a new kind cluster, and runs the end-to-end tests against it.
set -euo pipefail
image=$1
name=kubeplace-test-$$
KUBECONFIG=$(mktemp)
export KUBECONFIG
PATH=$PATH:$(.venv/bin/python -c 'from kubeplace.sandbox.programs import find_programs as f; print(f(len))')
trap 'kind delete cluster --name "$name"; rm -f "$KUBECONFIG"' EXIT

kind create cluster --name "$name" --config tests/kind/cluster.yaml --wait 5m
kind load docker-image "$image" --name "$name"
helm install kubeplace charts/kubeplace --namespace kubeplace --create-namespace --wait \
  --set agent.enabled=false,operator.requireAgent=false \
  --set "image.repository=${image%:*}" --set-string "image.tag=${image##*:}"
helm test kubeplace --namespace kubeplace
kubectl cordon "$name-control-plane"
KUBEPLACE_TEST_KUBECONFIG=$KUBECONFIG .venv/bin/pytest tests/e2e
