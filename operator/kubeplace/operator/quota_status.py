"""Writes what each PlacementQuota uses into its status."""

import asyncio
import logging

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.placement import words
from kubeplace.placement.amounts import format_amount
from kubeplace.policy.quotas import Quota
from kubeplace.state.mirror import Mirror

log = logging.getLogger(__name__)

_TICK_SECONDS = 2.0


class QuotaStatuses:
    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client, self._mirror = client, mirror
        # By a quota's name: its spec when its status was last written, and that status.
        self._written: dict[str, tuple[object, Json]] = {}

    async def run(self) -> None:
        while True:
            try:
                await self._write()
            except ClusterError as error:
                log.warning("cannot write a quota's status: %s", error)
            await asyncio.sleep(_TICK_SECONDS)

    async def _write(self) -> None:
        specs = self._mirror.catalogue.quotas
        self._written = {name: entry for name, entry in self._written.items() if name in specs}
        for quota in self._mirror.hosts.quotas.quotas:
            spec, status = specs.get(quota.name), self._status_of(quota)
            known = self._written.get(quota.name)
            if not (known and known[0] is spec and known[1] == status):
                address = path("placementquotas", quota.name, "", "status")
                await self._client.patch(address, {"status": status})
                self._written[quota.name] = spec, status

    def _status_of(self, quota: Quota) -> Json:
        quotas, spec = self._mirror.hosts.quotas, self._mirror.catalogue.quotas.get(quota.name)
        used, summary = [], []
        for entry in spec.resources if spec else ():
            resource_class, amount = entry.resource_class, quotas.used(quota, entry.item)
            model = {"model": entry.model} if entry.model else {}
            used.append({"resourceClass": resource_class, "used": format_amount(amount), **model})
            limit = quota.limits.get(entry.item)
            of_limit = "" if limit is None else f"/{words.size(resource_class, limit)}"
            what = f"{entry.model or ''} {words.class_name(resource_class)}".lstrip()
            summary.append(f"{what} {words.size(resource_class, amount)}{of_limit}")
        return {"share": f"{quotas.share(quota):.0%}", "summary": ", ".join(summary), "resources": used}
