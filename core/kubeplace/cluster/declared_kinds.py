"""Lets a command learn the chart's `gangs.kinds`, which the servers get from their environment.

The chart copies them to an annotation of a CRD, whose name is fixed and which no tenant can write.
"""

import os
from http import HTTPStatus

from kubeplace.api.names import GROUP
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.workload.owners.kinds import DECLARED_KINDS, declare

_ANNOTATION = f"{GROUP}/gang-kinds"


async def learn_declared_kinds(client: Client) -> None:
    """Declare the cluster's kinds of owner, unless the environment does. Raises InputError."""
    if os.environ.get(DECLARED_KINDS):
        return
    definition = None
    try:
        definition = await client.get(path("customresourcedefinitions", f"allocations.{GROUP}"))
    except ClusterError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    annotations = definition["metadata"].get("annotations") if definition else None
    declare((annotations or {}).get(_ANNOTATION, "[]"))
