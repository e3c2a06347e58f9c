"""Where the ledger disagrees with pods and Nodes. Repair is the operator's own work, run for a while."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client
from kubeplace.cluster.watch import Watch
from kubeplace.operator.main import Operator, Settings
from kubeplace.placement.amounts import format_amount
from kubeplace.placement.names import UNDELIVERABLE
from kubeplace.state.claims import followed
from kubeplace.state.mirror import Mirror

# A bind in flight looks like a fault, so a finding must be seen twice, this far apart.
_PAUSE_SECONDS = 2.0
_REPAIR_ROUNDS = 30
# Nothing is evicted, and what an administrator wrote is not changed.
_FOR_PEOPLE = frozenset({"OverCapacity", "BrokenProvider", "NoNode"})


@dataclass(frozen=True, order=True)
class Finding:
    kind: str
    subject: str
    message: str


async def audit(client: Client, scheduler: str) -> list[Finding]:
    first = await _look(client, scheduler)
    if first:
        await asyncio.sleep(_PAUSE_SECONDS)
        first &= await _look(client, scheduler)
    return sorted(first)


async def repair(client: Client, scheduler: str, findings: list[Finding]) -> list[Finding]:
    """Returns those that remain."""
    stop, left = asyncio.Event(), set(findings)
    providers = (await Cache(client).snapshot()).ledger.forest.providers.values()
    # A node that the real operator holds back must not be let go.
    strict = any(UNDELIVERABLE in provider.traits for provider in providers)
    settings = Settings(
        scheduler, stale_claim_seconds=_PAUSE_SECONDS, require_agent=strict, only_the_ledger=True
    )
    async with asyncio.TaskGroup() as tasks:
        operator = tasks.create_task(Operator(client, settings).serve(stop))
        try:
            for _ in range(_REPAIR_ROUNDS):
                await asyncio.sleep(_PAUSE_SECONDS)
                left &= await _look(client, scheduler)
                if operator.done() or all(finding.kind in _FOR_PEOPLE for finding in left):
                    break
        finally:
            stop.set()
    return sorted(left)


async def _look(client: Client, scheduler: str) -> set[Finding]:
    mirror, nodes = await Cache(client).snapshot(), set[str]()

    def note(_: str, raw: Raw | None) -> None:
        nodes.add(msgspec.json.decode(raw or b"", type=Json)["metadata"]["name"])

    await Watch(client, "nodes", note).relist()
    return {*_of_claims(mirror), *_of_pods(mirror, scheduler), *_of_providers(mirror, nodes)}


def _of_claims(mirror: Mirror) -> Iterator[Finding]:
    for key, claim in mirror.claims.items():
        if not claim.pod_uid:
            continue
        subject, pod = f"allocation/{key}", mirror.pods.get(f"{key.partition('/')[0]}/{claim.pod_uid}")
        if pod is None:
            yield Finding("Leak", subject, f"pod {claim.consumer} is gone or has finished")
        elif not pod.node:
            yield Finding("StaleClaim", subject, f"pod {pod.name} is not bound")
        elif pod.node != claim.holding.node:
            yield Finding("WrongNode", subject, f"pod {pod.name} is on {pod.node}, not {claim.holding.node}")
        elif followed(mirror.ledger, pod.needs, claim.holding) != claim.holding:
            yield Finding("Outdated", subject, f"pod {pod.name} holds other amounts by now")


def _of_pods(mirror: Mirror, scheduler: str) -> Iterator[Finding]:
    for key, pod in mirror.pods.items():
        seat = mirror.seat_of(key)
        if seat and key not in mirror.claims and (seat.cards or pod.is_placed_by(scheduler)):
            yield Finding(
                "MissingClaim", f"pod/{pod.namespace}/{pod.name}", f"on {pod.node} with no Allocation"
            )


def _of_providers(mirror: Mirror, nodes: set[str]) -> Iterator[Finding]:
    ledger = mirror.ledger
    known = set(ledger.index.nodes())
    for node in nodes - known:
        yield Finding("NoProvider", f"node/{node}", "it has no ResourceProvider")
    for node in known - nodes:
        yield Finding(
            "NoNode", f"resourceprovider/{ledger.forest.root_of_node(node)}", f"Node {node} does not exist"
        )
    for name in ledger.forest.providers:
        if fault := ledger.forest.fault(name):
            yield Finding("BrokenProvider", f"resourceprovider/{name}", fault.message)
        for resource_class, inventory in ledger.forest.inventories(name).items():
            if (used := ledger.used((name, resource_class))) > inventory.capacity:
                message = (
                    f"{format_amount(used)} {resource_class} is used of {format_amount(inventory.capacity)}"
                )
                yield Finding("OverCapacity", f"resourceprovider/{name}", message)
