#!/usr/bin/env bash
# Installs kubeplace outside the checkout, from a wheel and from the git URL of HEAD, and runs the demo.
set -euo pipefail
checkout=$PWD
python=$checkout/$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m build --outdir "$scratch/dist" . > "$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
cd "$scratch"
for source in "$(echo dist/*.whl)[all]" "kubeplace[all] @ git+file://localhost$checkout"; do
  echo "Installing $source"
  "$python" -m venv --clear --without-pip environment
  "$python" -m pip --python environment install --quiet --no-compile --constraint "$checkout/constraints.txt" "$source"
  environment/bin/kubectl-place --version
  environment/bin/kubeplace demo --dir sandbox > demo.log
  grep "^Allocated" demo.log
done
