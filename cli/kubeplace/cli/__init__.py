"""The `kubeplace` command, also installed as `kubectl-place`.

Commands import what they need when they run, so that `--help` starts at once. They exit 0 for success, 1 for
"no" or findings, and 2 for bad input.
"""

import atexit
import gc
import os

# Our arrays are small, and OpenBLAS's idle threads would spin on every core. It reads this when numpy loads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Python's last collection would walk all that was imported, only to free what the system frees anyway.
atexit.register(gc.freeze)
