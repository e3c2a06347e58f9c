"""A real Prometheus, and the exporter that it scrapes."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
import yaml

from kubeplace.sandbox.components import reserved_port
from kubeplace.sandbox.programs import installed


@contextmanager
def serving(reply):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body = reply(self.path)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET  # noqa: N815

        def log_message(self, *_):
            """Scrapes go on between tests, where their log would not be captured."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def job(exporter, name="nodes", *, labels=None, **settings):
    targets = [{"targets": [exporter], "labels": labels or {}}]
    return {"job_name": name, "scrape_interval": "200ms", "static_configs": targets, **settings}


def scraping(exporter, launch, folder, **settings):
    """Returns the process and its URL."""
    return running([job(exporter, **settings)], launch, folder)


def result(url, query):
    """The query's series, or none while the server is starting."""
    try:
        reply = requests.get(f"{url}/api/v1/query", params={"query": query}, timeout=10)
    except requests.ConnectionError:
        return []
    assert reply.ok or reply.status_code == 503, reply.text
    return reply.json()["data"]["result"] if reply.ok else []


def running(jobs, launch, folder):
    """Returns the process and its URL."""
    (folder / "config.yaml").write_text(yaml.safe_dump({"scrape_configs": jobs}))
    address = f"127.0.0.1:{reserved_port()}"
    flags = f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"
    server = launch([installed(["prometheus"]) / "prometheus", *flags, f"--web.listen-address={address}"])
    return server, f"http://{address}"
