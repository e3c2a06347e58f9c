"""The baseline: an extender on the same libraries as ours that passes every node and scores each 0.

python -m benchmarks.do_nothing [--kubeconfig FILE] PORT

With a kubeconfig it binds too, with the same writes as ours: it stores an Allocation, waits for that in its
watch, and posts the Binding. It checks nothing, and every pod gets the node's first cards.
"""

import argparse
import asyncio
from collections import defaultdict
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from kubeplace.cluster import claims
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.watch import Watch
from kubeplace.state.claims import Holding
from kubeplace.state.consumers import Consumer
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod


def reply(body):
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


class Extender:
    def __init__(self, kubeconfig):
        self._kubeconfig = kubeconfig
        # By UID, since a bind does not bring the pod.
        self._pods = {}
        self._stored = defaultdict(asyncio.Event)

    async def connect(self, _):
        async with Client(self._kubeconfig) as self._client:
            watch = Watch(self._client, "allocations", lambda key, _: self._stored[key].set())
            task = asyncio.create_task(watch.run())
            await watch.synced.wait()
            yield
            task.cancel()

    async def filter(self, request):
        offer = msgspec.json.decode(await request.read())
        if self._kubeconfig:
            self._pods[offer["Pod"]["metadata"]["uid"]] = offer["Pod"]
        return reply({"NodeNames": offer["NodeNames"], "FailedNodes": {}, "Error": ""})

    async def prioritize(self, request):
        offer = msgspec.json.decode(await request.read())
        return reply([{"Host": name, "Score": 0} for name in offer["NodeNames"]])

    async def bind(self, request):
        wanted = msgspec.json.decode(await request.read())
        pod = LivePod.of(read_pod(self._pods.pop(wanted["PodUID"])))
        holding = first_cards(pod, wanted["Node"])
        await self._client.create(
            path("allocations", namespace=pod.namespace), Consumer.pod(pod).allocation(holding)
        )
        await self._stored[pod.key].wait()
        await claims.bind(self._client, pod, holding, managed=True)
        return reply({"Error": ""})

    async def ready(self, _):
        return web.Response()


def first_cards(pod, node):
    cards = {f"{node}.gpu-{index}": group for index, group in enumerate(pod.needs.cards.request.groups)}
    uses = {(node, name): amount for name, amount in pod.needs.native.items() if amount}
    uses |= {(card, "PGPU"): group.asks[0].amount for card, group in cards.items()}
    return Holding(node, uses, dict.fromkeys(pod.needs.containers if cards else (), tuple(cards)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--kubeconfig", type=Path)
    parser.add_argument("port", type=int)
    options = parser.parse_args()
    app, extender = web.Application(), Extender(options.kubeconfig)
    app.router.add_post("/filter", extender.filter)
    app.router.add_post("/prioritize", extender.prioritize)
    app.router.add_get("/readyz", extender.ready)
    if options.kubeconfig:
        app.router.add_post("/bind", extender.bind)
        app.cleanup_ctx.append(extender.connect)
    web.run_app(
        app, host="127.0.0.1", port=options.port, access_log=None, print=None, loop=uvloop.new_event_loop()
    )
