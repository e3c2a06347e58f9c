"""Counts, for the BuildFailure weigher, the pods that a node's kubelet has lately refused to start."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec import Raw, Struct

from kubeplace.cluster.client import Client
from kubeplace.cluster.watch import Watch, by_uid
from kubeplace.policy.hosts import Hosts
from kubeplace.policy.load import FAILURES

_RECENT = timedelta(minutes=10)
_TICK_SECONDS = 10
# The node's fault. Others, such as NodeAffinity or OutOfcpu, a pod with nodeName can bring about.
_REASONS = ("UnexpectedAdmissionError", "TopologyAffinityError")


class _Spec(Struct, rename="camel"):
    node_name: str = ""


class _Status(Struct, rename="camel"):
    reason: str = ""
    start_time: datetime | None = None


class _Pod(Struct):
    spec: _Spec
    status: _Status


class Failures:
    def __init__(self, client: Client, hosts: Hosts) -> None:
        self._hosts = hosts
        # By pod. One that is deleted still counts.
        self._failed: dict[str, tuple[str, datetime]] = {}
        self._watch = Watch(
            client, "pods", self._set_pod, selectors={"fieldSelector": "status.phase=Failed"}, key=by_uid
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                self._count()

    def _set_pod(self, key: str, raw: Raw | None) -> None:
        pod = None if raw is None else msgspec.json.decode(raw, type=_Pod)
        if pod and pod.status.reason in _REASONS and key not in self._failed:
            self._failed[key] = pod.spec.node_name, pod.status.start_time or datetime.now(UTC)
            if not self._watch.listing:
                self._count()

    def _count(self) -> None:
        since = datetime.now(UTC) - _RECENT
        self._failed = {key: failure for key, failure in self._failed.items() if failure[1] > since}
        self._hosts.set_readings(FAILURES, dict(Counter(node for node, _ in self._failed.values())))
