"""Keeps `python -m kubeplace.api.aliases` working. The module is now `kubeplace.workload.aliases`."""

import runpy

from kubeplace._moved import forward

forward(__name__)

if __name__ == "__main__":
    runpy.run_module("kubeplace.workload.aliases", run_name="__main__")
