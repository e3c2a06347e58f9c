"""Puts the console's visibility API behind the sandbox's API server."""

import asyncio
import base64

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.visibility import ROOT
from kubeplace.placement.errors import InputError
from kubeplace.sandbox.chart import address_of

_SECONDS = 60


async def withdraw(client: Client, api_service: Json) -> None:
    """Remove what an earlier start registered, whose port may be another program's by now."""
    stored = await client.get(address_of(api_service))
    if stored:
        await client.delete(address_of(api_service), stored["metadata"]["uid"])


async def register(client: Client, api_service: Json, port: int, authority: bytes) -> None:
    """Point the chart's APIService at a port on loopback, and return once calls get through to it."""
    place = api_service["spec"]["service"]
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": place["name"], "namespace": place["namespace"]},
        "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
    }
    spec = api_service["spec"] | {
        "service": place | {"port": port},
        "caBundle": base64.b64encode(authority).decode(),
        "insecureSkipTLSVerify": False,
    }
    for manifest in (service, api_service | {"spec": spec}):
        await client.apply(address_of(manifest), manifest, "sandbox")
    deadline = asyncio.get_running_loop().time() + _SECONDS
    while True:
        try:
            await client.call("GET", ROOT, patient=False)
            return
        except ClusterError as error:
            if asyncio.get_running_loop().time() > deadline:
                stored = await client.call("GET", address_of(api_service))
                causes = [one.get("message", "") for one in stored["status"].get("conditions", ())]
                raise InputError(f"the visibility API is not served: {error}. {' '.join(causes)}") from None
        await asyncio.sleep(0.05)
