#!/usr/bin/env bash
# Installs kubeplace outside the checkout, from a wheel and from the git URL of HEAD, and places pods with it.
set -euo pipefail
checkout=$PWD
python=$checkout/$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m build --outdir "$scratch/dist" . > "$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
cd "$scratch"
"$python" -m venv --without-pip environment
install() {
  "$python" -m pip --python environment install --quiet --no-compile --constraint "$checkout/constraints.txt" "$@"
  environment/bin/kubectl-place --version
}

echo "Installing from a wheel"
install "$(echo dist/*.whl)[all]"
trap 'environment/bin/kubeplace sandbox down --dir sandbox; rm -rf "$scratch"' EXIT
variables=$(environment/bin/kubeplace sandbox up --dir sandbox)
eval "$variables"
kubectl apply -f "$checkout/examples/nodes.yaml" -f "$checkout/examples/pods.yaml"
kubectl wait --for=condition=Ready --timeout=120s pods --all
environment/bin/kubectl-place report
environment/bin/kubeplace sandbox down --dir sandbox
trap 'rm -rf "$scratch"' EXIT

echo "Installing from git, which must give the same files"
package=$(echo environment/lib/python*/site-packages/kubeplace)
cp -r "$package" from-wheel
install --force-reinstall --no-deps "kubeplace @ git+file://localhost$checkout"
diff <(cd from-wheel && find . -type f -not -name '*.pyc' | sort) \
  <(cd "$package" && find . -type f -not -name '*.pyc' | sort)
