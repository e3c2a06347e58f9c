"""Who is let into the pages: the holder of the link's secret, or anybody with a Kubernetes token."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass

from kubeplace.cluster.client import BearerClient, Client
from kubeplace.cluster.reviews import Reviewer
from kubeplace.console.rights import Rights
from kubeplace.console.sources import Source


@dataclass(frozen=True)
class Visitor:
    """They look at one `namespace`, or at all if it is empty. A tenant sees no name of any other."""

    name: str
    namespace: str
    is_tenant: bool
    # The namespaces to offer them.
    namespaces: Sequence[str]
    # Opens a client with their own rights, and with no others.
    client: Callable[[], AbstractAsyncContextManager[Client]]


class Door(ABC):
    # Whether it takes Kubernetes' tokens, for which a visitor can be asked.
    takes_tokens: bool

    @abstractmethod
    async def knows(self, token: str) -> bool: ...

    @abstractmethod
    async def admit(self, token: str, namespace: str) -> Visitor | None:
        """Return None for an unknown token. Raises ClusterError if its holder may not see the namespace."""


class SecretDoor(Door):
    """The visitor is whoever started the console, and has the rights of its kubeconfig."""

    takes_tokens = False

    def __init__(self, client: Client, source: Source, *, is_tenant: bool) -> None:
        self._client, self._source, self._is_tenant = client, source, is_tenant
        self.secret = secrets.token_urlsafe()

    async def knows(self, token: str) -> bool:
        return token.isascii() and secrets.compare_digest(token, self.secret)

    async def admit(self, token: str, namespace: str) -> Visitor | None:
        if not await self.knows(token):
            return None
        client = self._client
        namespace = namespace or (client.namespace() if self._is_tenant else "")
        name = client.connection.context or "this pod's account"
        return Visitor(
            name, namespace, self._is_tenant, self._source.namespaces(), lambda: nullcontext(client)
        )


class TokenDoor(Door):
    takes_tokens = True

    def __init__(self, client: Client, source: Source, reviewer: Reviewer, rights: Rights) -> None:
        self._client, self._source, self._reviewer, self._rights = client, source, reviewer, rights

    async def knows(self, token: str) -> bool:
        return await self._reviewer.user_of(token) is not None

    async def admit(self, token: str, namespace: str) -> Visitor | None:
        user = await self._reviewer.user_of(token)
        if user is None:
            return None
        offered = self._source.namespaces()
        if await self._rights.is_tenant(user):
            offered = await self._rights.namespaces_of(user, offered)
            namespace = namespace or next(iter(offered), "")
        is_tenant = await self._rights.require(user, namespace)
        return Visitor(user["user"], namespace, is_tenant, offered, lambda: BearerClient(self._client, token))
