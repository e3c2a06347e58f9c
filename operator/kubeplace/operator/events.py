"""Warnings on Nodes."""

from datetime import UTC, datetime

from kubeplace.api.names import Json, derived
from kubeplace.cluster.client import Client, path
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.operator.writes import digest


async def warn(client: Client, node: Json, reason: str, message: str) -> None:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    # Named after its content, so that neither a restart nor a relapse makes a second one.
    event_name = derived(f"{name}.{digest([uid, message])}")
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": event_name},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
    await client.apply(path("events", event_name, "default"), event, FIELD_MANAGER)
