"""The real Placement and the real `openstack` client, installed once into the user's cache."""

import fcntl
import hashlib
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from kubeplace.sandbox.programs import cache_folder
from tests.rest.api import Api

PINS = Path(__file__).with_name("original.txt")
WANTED = ("openstack-placement", "osc-placement", "python-openstackclient", "gunicorn")
CONFIG = """
[api]
auth_strategy = noauth2
[oslo_policy]
policy_file = {folder}/policy.yaml
[placement_database]
connection = sqlite:///placement.db
sqlite_synchronous = false
sync_on_startup = true
"""


def programs():
    digest = hashlib.sha256(PINS.read_bytes() + sys.version.encode()).hexdigest()[:8]
    folder = cache_folder() / f"placement-{digest}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            pip = [folder / "bin" / "pip", "install", "--quiet", "--no-compile", "--constraint", PINS]
            subprocess.run([*pip, *WANTED], check=True)
            (folder / "installed").touch()
    return folder / "bin"


def environment(home, **settings):
    """Without the user's own cloud, and with bytecode kept: the client starts several times faster."""
    dropped = "OS_", "PYTHONDONTWRITEBYTECODE"
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {"HOME": str(home), "no_proxy": "127.0.0.1"} | settings


@contextmanager
def running(folder, settings=""):
    """Its socket listens before it starts, so the first call simply waits."""
    (folder / "placement.conf").write_text(CONFIG.format(folder=folder) + settings)
    (folder / "policy.yaml").write_text('"placement:reshaper:reshape": "@"')
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("w") as log:
        flags = f"--bind=fd://{listener.fileno()}", "--timeout=0"
        server = subprocess.Popen(
            [programs() / "gunicorn", *flags, "placement.wsgi.api:application"],
            cwd=folder,
            env=environment(folder, OS_PLACEMENT_CONFIG_DIR=str(folder)),
            pass_fds=[listener.fileno()],
            stdout=log,
            stderr=log,
        )
        try:
            yield Api(f"http://127.0.0.1:{listener.getsockname()[1]}", "admin")
        finally:
            # Unlike SIGTERM, this does not wait for a call that never ends.
            server.send_signal(signal.SIGINT)
            server.wait()


def worker(folder):
    """The id of the process that answers."""
    return int(re.findall(r"Booting worker with pid: (\d+)", (folder / "log").read_text())[-1])
