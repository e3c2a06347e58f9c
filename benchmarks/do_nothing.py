"""The baseline: an extender on the same libraries as ours that passes every node and scores each 0."""

import sys

import msgspec
import uvloop
from aiohttp import web


def reply(body):
    return web.Response(body=msgspec.json.encode(body), content_type="application/json")


async def filter_nodes(request):
    offer = msgspec.json.decode(await request.read())
    return reply({"NodeNames": offer["NodeNames"], "FailedNodes": {}, "Error": ""})


async def prioritize(request):
    offer = msgspec.json.decode(await request.read())
    return reply([{"Host": name, "Score": 0} for name in offer["NodeNames"]])


async def ready(_):
    return web.Response()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(
        [web.post("/filter", filter_nodes), web.post("/prioritize", prioritize), web.get("/readyz", ready)]
    )
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        print=None,
        loop=uvloop.new_event_loop(),
    )
