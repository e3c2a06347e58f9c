"""One active replica, by a Lease. Two would be safe, but would make every write twice."""

import asyncio
import logging
import secrets
import socket
from contextlib import suppress
from datetime import UTC, datetime

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.placement.errors import InputError, quote

log = logging.getLogger(__name__)

_DURATION_SECONDS = 15
_GIVE_UP_SECONDS = 10
_RETRY_SECONDS = 2


class Lease:
    def __init__(self, client: Client, address: str) -> None:
        self._namespace, _, self._name = address.partition("/")
        if not (self._namespace and self._name):
            raise InputError(f"the lease {quote(address)} must be NAMESPACE/NAME")
        self._client, self._path = client, path("leases", self._name, self._namespace)
        self._identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        # Another holder's last renewal, and when we saw it: clocks of different machines are never compared.
        self._observed = "", 0.0

    async def acquire(self) -> None:
        while not await self._try():  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_SECONDS)
        log.info("active: holding the lease %s", self._name)

    async def keep(self) -> None:
        """Returns once the lease could not be renewed in time."""
        clock = asyncio.get_running_loop().time
        renewed = clock()
        while clock() - renewed < _GIVE_UP_SECONDS:
            await asyncio.sleep(_RETRY_SECONDS)
            started = clock()
            renewed = started if await self._try() else renewed
        log.warning("standing by: lost the lease %s", self._name)

    async def release(self) -> None:
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(_RETRY_SECONDS):
                lease = await self._client.get(self._path)
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._client.call("PUT", self._path, body=lease | {"spec": {}})

    async def _try(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": now}
        try:
            async with asyncio.timeout(_RETRY_SECONDS * 1.5):
                lease = await self._client.get(self._path)
                if lease is None:
                    body = {"metadata": {"name": self._name}, "spec": spec}
                    await self._client.create(path("leases", namespace=self._namespace), body)
                elif self._is_available(lease):
                    await self._client.call("PUT", self._path, body=lease | {"spec": spec})
                else:
                    return False
        except (ClusterError, TimeoutError) as error:
            log.warning("cannot write the lease %s: %s", self._name, str(error) or "timed out")
            return False
        return True

    def _is_available(self, lease: Json) -> bool:
        version, now = lease["metadata"]["resourceVersion"], asyncio.get_running_loop().time()
        if version != self._observed[0]:
            self._observed = version, now
        holder = lease["spec"].get("holderIdentity")
        return not holder or holder == self._identity or now - self._observed[1] > _DURATION_SECONDS
