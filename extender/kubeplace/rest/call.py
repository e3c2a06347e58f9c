"""What a handler is given, and what it answers."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

import msgspec

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.rest.errors import outdated
from kubeplace.rest.records import Record, provider_generation
from kubeplace.rest.store import Store
from kubeplace.rest.writes import Writes

_Body = TypeVar("_Body")


@dataclass(frozen=True, slots=True)
class Reply:
    """A list is JSON that is encoded already, in pieces."""

    body: Json | list[bytes] | None = None
    status: HTTPStatus = HTTPStatus.OK
    location: str = ""


DONE = Reply(status=HTTPStatus.NO_CONTENT)


@dataclass(frozen=True, slots=True)
class Call:
    """`may_read` raises unless the caller may read the Allocations of that namespace."""

    store: Store
    writes: Writes
    path: Mapping[str, str]
    query: list[tuple[str, str]]
    content: bytes
    may_read: Callable[[str], Awaitable[None]]

    def body(self, form: type[_Body]) -> _Body:
        try:
            return msgspec.json.decode(self.content, type=form)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"the body is not what this route takes: {str(error)[:300]}") from None

    def parameters(self, *known: str) -> dict[str, str]:
        if unknown := {key for key, _ in self.query}.difference(known):
            raise InputError(f"unknown query parameter {quote(min(unknown))}")
        return dict(self.query)

    @property
    def provider(self) -> Record:
        return self.store.provider(self.path["uuid"])


def check_generation(provider: Record, stated: int) -> None:
    if stated != provider_generation(provider):
        raise outdated(f"provider {provider.key}")


def with_generation(provider: Record, body: Json) -> Json:
    return body | {"resource_provider_generation": provider_generation(provider)}
