"""Weighs each node by the CPU that it is heading for: python forecast.py PORT

It smooths the level and the trend of what it is told with each question (Holt's method), and looks
`args.steps` questions ahead. Give it a negative multiplier, so that pods avoid nodes that are filling up.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

SMOOTHING = 0.5
history = {}


def forecast(node, steps):
    load = node["vcpus_used"] / max(node["vcpus_total"], 1)
    former, trend = history.get(node["name"], (load, 0))
    level = SMOOTHING * load + (1 - SMOOTHING) * (former + trend)
    trend = SMOOTHING * (level - former) + (1 - SMOOTHING) * trend
    history[node["name"]] = level, trend
    return level + steps * trend


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        steps = float(question["args"].get("steps", 10))
        body = json.dumps({"values": {node["name"]: forecast(node, steps) for node in question["nodes"]}})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
