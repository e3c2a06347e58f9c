"""Warnings that `kubectl describe` shows."""

import hashlib

from kubeplace.api.names import Json, derived
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.clock import stamp


async def warn(client: Client, subject: Json, reason: str, message: str, source: Json) -> None:
    """The Event is named after its content, so neither a retry nor a restart makes a second one."""
    digest = hashlib.sha256(f"{subject['uid']} {reason} {message}".encode()).hexdigest()[:12]
    name, now = derived(f"{subject['name']}.{digest}"), stamp()
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {"apiVersion": "v1"} | subject,
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": source,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
    await client.apply(path("events", name, subject.get("namespace", "default")), event, source["component"])
