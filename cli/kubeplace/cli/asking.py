"""Asks the visibility API, where the cluster has it. Otherwise a command lists the cluster itself."""

from http import HTTPStatus

import msgspec

from kubeplace.api.names import Json
from kubeplace.cli.output import tell
from kubeplace.cluster import visibility
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.reviews import may_i
from kubeplace.cluster.visibility import Question
from kubeplace.placement.durations import duration

# An answer that is older than this says so.
_RECENT_SECONDS = 10


async def from_the_server(
    client: Client, question: Question, *, or_own_namespace: bool = False
) -> Json | None:
    """Return None if the API gives no answer.

    With `or_own_namespace`, a caller who may not ask about all namespaces asks about that of their context.
    """
    try:
        answer = await visibility.ask(client, question)
    except ClusterError as error:
        if error.status == HTTPStatus.FORBIDDEN and or_own_namespace and not question.namespace:
            if await may_i(client, "list", "", "pods"):
                return None
            own = await from_the_server(
                client, msgspec.structs.replace(question, namespace=client.namespace())
            )
            if own is not None:
                tell(f"You may not see all namespaces, so this is about {client.namespace()}.")
            return own
        if not error.status or error.status == HTTPStatus.UNAUTHORIZED:
            raise
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
            tell(f"The visibility API did not answer ({error}), so the cluster is listed instead.")
        return None
    if answer.age > _RECENT_SECONDS:
        tell(f"This is the cluster as it was {duration(answer.age)} ago. --fresh lists it anew.")
    return answer.body
