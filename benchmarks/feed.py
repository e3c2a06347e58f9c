"""Generated lists and watch events, for a cluster that is too large for an API server on one machine.

    with feed(5000, pods=150_000, eight_cards=True) as cluster:
        ...  # `kubeplace extender --kubeconfig={cluster.kubeconfig}` runs against it, unmodified

It is a process of its own on loopback. It stores writes, echoes them as events and counts them, and knows
finalizers and the preconditions on UID and resourceVersion. It validates nothing, allows everything, takes
every update as a merge patch, and has no finished pods. Nothing that it serves says how fast a real API
server is.
"""

import asyncio
import gc
import json
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter, defaultdict, deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from itertools import count
from pathlib import Path

import msgspec
import uvloop
from aiohttp import web

from benchmarks import generated
from benchmarks.processes import fetch
from kubeplace.api.names import API_VERSION, GROUP
from kubeplace.api.schema import time_text
from kubeplace.cluster.cache import UNFINISHED

HISTORY = 5000
UNREAD_LISTS = 100
# Kopf watches nothing until it has found both.
KINDS = [
    {
        "name": f"{kind.lower()}s",
        "singularName": "",
        "kind": kind,
        "namespaced": False,
        "verbs": ["list", "watch"],
    }
    for kind in ("Node", "Namespace")
]
OUR_VERSION = {"groupVersion": API_VERSION, "version": API_VERSION.partition("/")[2]}
FIXED_REPLIES = {
    "/version": {"major": "1", "minor": "34"},
    "/api": {"versions": ["v1"]},
    "/api/v1": {"resources": KINDS},
    "/apis": {"groups": [{"name": GROUP, "versions": [OUR_VERSION], "preferredVersion": OUR_VERSION}]},
    f"/apis/{API_VERSION}": {"resources": []},
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews": {"status": {"allowed": True}},
    "/apis/resource.k8s.io/v1": {"resources": []},
}
encode, decode = msgspec.json.encode, msgspec.json.decode


@dataclass(frozen=True)
class Feed:
    url: str
    kubeconfig: Path
    # TraceNodes
    nodes: list

    def writes(self):
        """How many there were of each kind, such as `POST pods/binding`."""
        return Counter(self._call("GET", "writes"))

    def watches(self):
        """How many are open, by plural."""
        return Counter(self._call("GET", "watches"))

    def expire(self):
        """End every watch with 410 Gone, after which its client must list again."""
        self._call("POST", "expire")

    def replace_a_pod(self):
        """The running pod that has been stored longest ends, and one like it starts in its place."""
        self._call("POST", "replace")

    def _call(self, method, name):
        return json.loads(fetch(f"{self.url}/feed/{name}", method))


@contextmanager
def feed(nodes, *, pods=0, eight_cards=False, busy=False):
    """That many nodes with their providers, and that many running pods with their Allocations."""
    command = [sys.executable, "-m", "benchmarks.feed", *map(str, (nodes, pods, int(eight_cards), int(busy)))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(command, **pipes) as process:
        try:
            url = process.stdout.readline().strip() or sys.exit("The feed did not start.")
            config = {
                "clusters": [{"name": "feed", "cluster": {"server": url}}],
                "users": [{"name": "feed", "user": {"token": "feed"}}],
                "contexts": [{"name": "feed", "context": {"cluster": "feed", "user": "feed"}}],
                "current-context": "feed",
            }
            kubeconfig = Path(scratch, "kubeconfig")
            kubeconfig.write_text(json.dumps(config))
            yield Feed(url, kubeconfig, generated.fleet(nodes, eight_cards=eight_cards))
        finally:
            process.terminate()


class RefusalError(Exception):
    """Its arguments are the status and the message."""


class Store:
    def __init__(self):
        self.version = 1
        # By plural, and by namespace and name.
        self.objects = defaultdict(dict)
        self.watches = defaultdict(set)
        self._history = defaultdict(lambda: deque(maxlen=HISTORY))

    def get(self, plural, key):
        if key not in self.objects[plural]:
            raise RefusalError(HTTPStatus.NOT_FOUND, f"{plural} {key[1]} not found")
        return decode(self.objects[plural][key])

    def put(self, plural, manifest, event=None):
        self.version += 1
        metadata = manifest["metadata"]
        metadata["resourceVersion"] = str(self.version)
        key = metadata.get("namespace", ""), metadata["name"]
        text = self.objects[plural][key] = encode(manifest)
        if event == "DELETED":
            del self.objects[plural][key]
        if event:
            line = b'{"type":"%b","object":%b}\n' % (event.encode(), text)
            self._history[plural].append((self.version, line))
            for queue in self.watches[plural]:
                queue.put_nowait(line)
        return text

    def since(self, plural, version):
        history = self._history[plural]
        if len(history) == HISTORY and version < history[0][0]:
            raise RefusalError(HTTPStatus.GONE, "too old resource version")
        return b"".join(line for at, line in history if at > version)

    def create(self, plural, namespace, manifest):
        if (namespace, manifest["metadata"]["name"]) in self.objects[plural]:
            raise RefusalError(HTTPStatus.CONFLICT, f"{plural} {manifest['metadata']['name']} already exists")
        manifest["metadata"] |= {"namespace": namespace} if namespace else {}
        manifest = generated.defaulted(manifest) if plural == "pods" else manifest
        return self.put(plural, generated.created(manifest, "kubeplace"), "ADDED")

    def bind(self, key, binding):
        pod = _checked(self.get("pods", key), binding["metadata"])
        if pod["spec"].get("nodeName"):
            raise RefusalError(HTTPStatus.CONFLICT, f"pod {key[1]} is already assigned to a node")
        pod["spec"]["nodeName"] = binding["target"]["name"]
        pod["metadata"].setdefault("annotations", {}).update(binding["metadata"].get("annotations", {}))
        self.put("pods", pod, "MODIFIED")
        return b'{"kind":"Status","status":"Success"}'

    def patch(self, plural, key, patch):
        former = _checked(self.get(plural, key), patch.get("metadata", {}))
        manifest = _merged(former, patch)
        metadata = manifest["metadata"]
        metadata["generation"] += manifest.get("spec") != former.get("spec")
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        return self.put(plural, manifest, "DELETED" if gone else "MODIFIED")

    def delete(self, plural, key, options):
        manifest = _checked(self.get(plural, key), options.get("preconditions", {}))
        metadata = manifest["metadata"]
        metadata |= {"deletionTimestamp": generated.THEN, "generation": metadata["generation"] + 1}
        return self.put(plural, manifest, "MODIFIED" if metadata.get("finalizers") else "DELETED")

    def replace_a_pod(self):
        namespace, uid = next(iter(self.objects["allocations"]))
        name = self.get("allocations", (namespace, uid))["spec"]["consumer"]["name"]
        new_uid, new_name = str(uuid.uuid4()), f"successor-{self.version}"
        for plural, key in (("pods", (namespace, name)), ("allocations", (namespace, uid))):
            text = self.put(plural, self.get(plural, key), "DELETED").decode()
            successor = decode(text.replace(uid, new_uid).replace(name, new_name))
            successor["metadata"]["creationTimestamp"] = time_text(int(time.time()))
            self.put(plural, successor, "ADDED")


def _checked(manifest, preconditions):
    for key in ("uid", "resourceVersion"):
        if preconditions.get(key) not in (None, "", manifest["metadata"][key]):
            raise RefusalError(HTTPStatus.CONFLICT, f"the object has another {key}")
    return manifest


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


class Server:
    def __init__(self, store):
        self._store, self._writes = store, Counter()
        # Lists that are being read: each stays as it was at its first page.
        self._lists, self._serials = {}, count()

    async def answer(self, request):
        status = HTTPStatus.OK
        try:
            reply = await self._route(request)
        except RefusalError as refusal:
            status, message = refusal.args
            reply = encode({"kind": "Status", "code": status, "message": message})
        if isinstance(reply, bytes):
            return web.Response(body=reply, status=status, content_type="application/json")
        return reply

    async def _route(self, request):
        store, parts = self._store, request.path.split("/")[1:]
        if request.path in FIXED_REPLIES:
            return encode(FIXED_REPLIES[request.path])
        if parts[0] == "feed":
            return encode(self._control(parts[1]))
        parts, namespace = parts[2 if parts[0] == "api" else 3 :], ""
        if not parts:
            raise RefusalError(HTTPStatus.NOT_FOUND, f"the feed has no {request.path}")
        if parts[0] == "namespaces" and len(parts) > 2:
            _, namespace, *parts = parts
        plural, name, subresource = [*parts, "", ""][:3]
        key = namespace, name
        if request.method == "GET":
            return encode(store.get(plural, key)) if name else await self._read(request, plural, namespace)
        self._writes[f"{request.method} {plural}/{subresource}".rstrip("/")] += 1
        body = decode(await request.read() or b"{}")
        if request.method == "DELETE":
            return store.delete(plural, key, body)
        if subresource == "binding":
            return store.bind(key, body)
        if request.method == "POST" or ("apply" in request.content_type and key not in store.objects[plural]):
            return store.create(plural, namespace, body)
        if isinstance(body, list):
            body = {step["path"].removeprefix("/"): step["value"] for step in body}
        return store.patch(plural, key, body)

    def _control(self, name):
        watches = self._store.watches
        if name == "replace":
            self._store.replace_a_pod()
        if name == "expire":
            gone = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "expired"}}
            for queues in watches.values():
                while queues:
                    queue = queues.pop()
                    queue.put_nowait(encode(gone) + b"\n")
                    queue.put_nowait(b"")
        return self._writes if name == "writes" else {plural: len(watches[plural]) for plural in watches}

    async def _read(self, request, plural, namespace):
        query = request.query
        fields = query.get("fieldSelector")
        if fields == "status.phase=Failed":
            plural = "failed pods"
        elif not (query.get("watch") or self._store.objects[plural]):
            return self._page(query, plural)
        elif namespace or "labelSelector" in query or fields not in (None, UNFINISHED["fieldSelector"]):
            raise RefusalError(HTTPStatus.BAD_REQUEST, f"the feed cannot select {request.path_qs}")
        return await self._watch(request, plural) if query.get("watch") else self._page(query, plural)

    def _page(self, query, plural):
        store = self._store
        if "continue" in query:
            version, items, start = self._lists.pop(query["continue"])
        else:
            version, items, start = store.version, list(store.objects[plural].values()), 0
        end, metadata = start + int(query.get("limit", len(items))), {"resourceVersion": str(version)}
        if end < len(items):
            metadata["remainingItemCount"] = len(items) - end
            metadata["continue"] = str(next(self._serials))
            self._lists[metadata["continue"]] = version, items, end
            if len(self._lists) > UNREAD_LISTS:
                del self._lists[next(iter(self._lists))]
        return b'{"metadata":%b,"items":[%b]}' % (encode(metadata), b",".join(items[start:end]))

    async def _watch(self, request, plural):
        store, queue = self._store, asyncio.Queue()
        if missed := store.since(plural, int(request.query.get("resourceVersion") or store.version)):
            queue.put_nowait(missed)
        store.watches[plural].add(queue)
        seconds = int(request.query.get("timeoutSeconds", 3600))
        asyncio.get_running_loop().call_later(seconds, queue.put_nowait, b"")
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                while line := await queue.get():
                    await response.write(line)
        finally:
            store.watches[plural].discard(queue)
        return response


async def serve(store):
    """Until standard input ends, which it does with the process that started this one."""
    runner = web.ServerRunner(web.Server(Server(store).answer, access_log=None, handler_cancellation=True))
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    size, pods, eight_cards, busy = map(int, sys.argv[1:])
    store = Store()
    nodes = generated.fleet(size, eight_cards=eight_cards)
    for plural, manifest in generated.objects(nodes, pods, busy=busy):
        store.put(plural, manifest)
    gc.freeze()
    uvloop.run(serve(store))
