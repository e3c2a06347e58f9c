"""Starting and stopping a sandbox from outside it."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from kubeplace.placement.errors import InputError
from kubeplace.sandbox.components import python
from kubeplace.sandbox.files import Folder
from kubeplace.sandbox.gates import DRA_GATES, NO_GATES, Gates, check_gates, format_gates, minor_version
from kubeplace.sandbox.programs import find_programs

READY, STAY, BARE = "ready", "stay", "bare"
_STOP_SECONDS = 30


@contextmanager
def running(
    path: Path,
    tell: Callable[[str], None] = lambda _: None,
    *,
    fresh: bool = False,
    stay: bool = False,
    bare: bool = False,
    feature_gates: Gates = NO_GATES,
) -> Iterator[Folder]:
    """A sandbox that stops with the block, or with this process however that ends.

    With `stay`, it keeps running if the block ends well. Unless `fresh`, it resumes the folder's cluster.
    A `bare` one is Kubernetes alone, for real kubelets to join. The gates hold for this start only.
    """
    _require_extra()
    folder = Folder(path.resolve())
    programs = prepare(folder, tell, fresh=fresh)
    check_gates(feature_gates, programs)
    arguments = [str(folder.path), str(programs), format_gates(feature_gates), *[BARE] * bare]
    ours = "" if bare else ", extender, operator, rest, console"
    tell(f"Starting etcd, kube-apiserver, kube-controller-manager, kube-scheduler{ours}")
    with folder.log("supervisor").open("ab") as log:
        supervisor = subprocess.Popen(
            [*python("kubeplace.sandbox.supervisor"), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
    assert supervisor.stdin
    assert supervisor.stdout
    staying = False
    try:
        answer = supervisor.stdout.readline().strip()
        if answer != READY:
            raise InputError(f"the sandbox did not start: {answer or f'see {log.name}'}")
        yield folder
        if stay:
            supervisor.stdin.write(STAY)
            staying = True
    finally:
        supervisor.stdout.close()
        with suppress(BrokenPipeError):
            supervisor.stdin.close()
        if not staying:
            supervisor.wait()


def available_dra_gates(tell: Callable[[str], None] = lambda _: None) -> Gates:
    """Returns the gates that turn on all of DRA in a sandbox, and none for a Kubernetes before 1.34."""
    _require_extra()
    return DRA_GATES if minor_version(find_programs(tell)) >= 34 else NO_GATES


def _require_extra() -> None:
    if not (find_spec("trustme") and (find_spec("rattler") or os.environ.get("KUBEPLACE_BIN"))):
        raise InputError("the sandbox needs an extra: install kubeplace with [sandbox] or [all]")


def prepare(folder: Folder, tell: Callable[[str], None], *, fresh: bool) -> Path:
    """Makes the folder ready for a start, and returns where the programs are."""
    if folder.running():
        raise InputError(f"a sandbox is already running in {folder.path}; `kubeplace sandbox down` stops it")
    ours = (folder.kubeconfig, folder.endpoints, folder.kubectl, folder.helm, folder.etcd, folder.private(""))
    if not folder.lock.exists() and (taken := [path for path in ours if path.exists()]):
        raise InputError(f"{taken[0]} exists and is no sandbox's; choose another folder")
    programs = find_programs(tell)
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.lock.touch()
    if fresh and folder.etcd.exists():
        shutil.rmtree(folder.etcd)
    for subfolder in (folder.private(""), folder.log("any").parent, folder.kubectl.parent):
        subfolder.mkdir(mode=0o700, exist_ok=True)
    for link in (folder.kubectl, folder.helm):
        link.unlink(missing_ok=True)
        link.symlink_to(programs / link.name)
    return programs


def down(path: Path) -> bool:
    """Returns once every process has ended. False if none was running."""
    folder = Folder(path)
    if not folder.lock.exists():
        raise InputError(f"{path} is no sandbox's folder")
    if not folder.running():
        return False
    deadline = time.monotonic() + _STOP_SECONDS
    while folder.running():
        # While the lock is held, the id in it is the supervisor's and no other process's.
        if pid := folder.lock.read_text():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL)
        time.sleep(0.1)
    return True
