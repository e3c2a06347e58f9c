"""The writes that an API server has served, by its own metrics."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

READS = {"GET", "LIST", "WATCH", "CONNECT"}


async def writes(client):
    """By kind, such as `PATCH inventories/status` or `POST events.events.k8s.io`."""
    async with client.open("GET", "/metrics") as response:
        lines = [line for line in (await response.text()).splitlines() if "apiserver_request_total" in line]
    counts = Counter()
    for family in text_string_to_metric_families("\n".join(lines)):
        for _, labels, value, *_ in family.samples:
            if labels["verb"] not in READS and labels["resource"]:
                group = "" if labels["group"] in ("", "kubeplace.io") else f".{labels['group']}"
                kind = f"{labels['resource']}{group}/{labels['subresource']}".rstrip("/")
                counts[f"{labels['verb']} {kind}"] += int(value)
    return counts


def listed(counts, per=1):
    return ", ".join(f"{round(count / per, 2):g} {kind}" for kind, count in counts.most_common()) or "none"
