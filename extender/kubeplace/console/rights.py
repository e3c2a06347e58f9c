"""What a user may see. One rule serves the pages and the API: whoever may list a namespace's pods sees it."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus

from cachetools import TTLCache

from kubeplace.api.names import Json
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.reviews import REMEMBER_SECONDS, Reviewer

# So many namespaces are tried to find a user's own. They can name any other.
MAX_TRIED = 200
_OWN_SECONDS, _USERS = 60, 4096


class Rights:
    def __init__(self, reviewer: Reviewer) -> None:
        self._reviewer = reviewer
        self._tenants: TTLCache[str, bool] = TTLCache(_USERS, REMEMBER_SECONDS)
        self._own: TTLCache[str, asyncio.Task[list[str]]] = TTLCache(_USERS, _OWN_SECONDS)

    async def is_tenant(self, user: Json) -> bool:
        """Return whether there is any namespace that the user may not see."""
        key = repr(user)
        if key not in self._tenants and await self._sees(user, ""):
            return False
        return self._tenants.setdefault(key, True)

    async def require(self, user: Json, namespace: str) -> bool:
        """Return `is_tenant`. Raises ClusterError unless the user may see the namespace; none is all."""
        is_tenant = await self.is_tenant(user)
        if is_tenant and not (namespace and await self._sees(user, namespace)):
            where = f"in the namespace {namespace}" if namespace else "across the cluster"
            raise ClusterError(HTTPStatus.FORBIDDEN, f"{user['user']} may not list pods {where}")
        return is_tenant

    async def namespaces_of(self, user: Json, namespaces: Sequence[str]) -> list[str]:
        """Return those of the first namespaces that a tenant may see, and a service account's own."""
        key = repr(user)
        search = self._own.get(key)
        if search is None or (search.done() and search.exception()):
            account = user["user"].split(":")
            home = account[2:3] if account[:2] == ["system", "serviceaccount"] else []
            tried = list(dict.fromkeys((*home, *namespaces)))[:MAX_TRIED]
            search = self._own[key] = asyncio.create_task(self._seen_of(user, tried))
        return await asyncio.shield(search)

    async def _seen_of(self, user: Json, namespaces: Sequence[str]) -> list[str]:
        return [namespace for namespace in namespaces if await self._sees(user, namespace)]

    async def _sees(self, user: Json, namespace: str) -> bool:
        return await self._reviewer.permits(user, "list", "", "pods", namespace)
