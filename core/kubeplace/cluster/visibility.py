"""The questions that the visibility API answers, and the call that asks it one."""

from http import HTTPStatus
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote

import msgspec

from kubeplace.api.names import GROUP, Json
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.nesting import within_depth
from kubeplace.placement.errors import InputError

VISIBILITY_GROUP, VERSION = f"visibility.{GROUP}", "v1alpha1"
ROOT = f"/apis/{VISIBILITY_GROUP}/{VERSION}"
# Of a question, with its manifests.
MAX_BYTES = 2**20

Resource = Literal["cards", "queue", "timeline", "usage", "history", "quotas", "explanations", "fits"]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class Question(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """It is about one namespace, or about all if that is empty."""

    resource: Resource
    namespace: str = ""
    # For explanations, a pod or KIND/NAME. For cards, a node.
    name: str = ""
    selector: str = ""
    user_key: str = ""
    # These choose among the cards.
    search: str = ""
    rack: str = ""
    model: str = ""
    # Of the nodes or of the queue. A limit of 0 is none.
    offset: _Count = 0
    limit: _Count = 0
    # For history: a time such as 7d, and whether each hour or day of it is wanted.
    since: str = ""
    periods: bool = False
    # YAML or JSON: the workloads to fit, or the asker's own copy of what is to be explained.
    manifests: str = ""

    @property
    def window(self) -> slice:
        return slice(self.offset, self.offset + self.limit if self.limit else None)


class Answer(NamedTuple):
    body: Json
    # By how many seconds it may be behind the cluster.
    age: int = 0


async def ask(client: Client, question: Question) -> Answer:
    """Raises InputError for a question that has no answer, and ClusterError if the API gives none."""
    fields = msgspec.to_builtins(question)
    resource, namespace = fields.pop("resource"), fields.pop("namespace", "")
    address = (
        f"{ROOT}/namespaces/{quote(namespace, safe='')}/{resource}" if namespace else f"{ROOT}/{resource}"
    )
    if question.manifests or resource == "fits":
        call = client.open("POST", address, body=fields, patient=False)
    else:
        params = {key: "true" if value is True else str(value) for key, value in fields.items()}
        call = client.open("GET", address, params=params, patient=False)
    try:
        async with call as response:
            body = within_depth(msgspec.json.Decoder(Json).decode, await response.read())
            return Answer(body, int(response.headers.get("Age", 0)))
    except ClusterError as error:
        if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise InputError(str(error)) from None
        raise
