"""The models, schemas and names of kubeplace's own resources. This package holds no state and does no I/O."""

import kubeplace._moved  # noqa: F401
