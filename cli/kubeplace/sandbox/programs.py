"""The Kubernetes programs: from $KUBEPLACE_BIN, or installed from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
from collections.abc import Callable
from pathlib import Path

from kubeplace.placement.errors import InputError

KUBERNETES_VERSION = "1.34"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kubeplace")


def find_programs(tell: Callable[[str], None]) -> Path:
    if given := os.environ.get("KUBEPLACE_BIN"):
        if missing := [name for name in PROGRAMS if not os.access(Path(given, name), os.X_OK)]:
            raise InputError(f"KUBEPLACE_BIN is {given}, which lacks {', '.join(missing)}")
        return Path(given).resolve()
    prefix = cache_folder() / f"kubernetes-{KUBERNETES_VERSION}"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := prefix / ".installed").exists():
            tell(f"Installing Kubernetes {KUBERNETES_VERSION} and etcd from conda-forge (160 MB, once)")
            try:
                asyncio.run(_install(prefix))
            except Exception as error:  # rattler's exceptions have no common base
                hint = f"set KUBEPLACE_BIN to a folder that has {', '.join(PROGRAMS)}"
                raise InputError(f"cannot install from conda-forge: {error}. To do without, {hint}") from None
            done.touch()
    return prefix / "bin"


async def _install(prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    specs = [f"kubernetes-server {KUBERNETES_VERSION}.*", f"kubernetes-client {KUBERNETES_VERSION}.*", "etcd"]
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
