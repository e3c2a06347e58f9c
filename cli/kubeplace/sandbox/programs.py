"""The Kubernetes programs: from $KUBEPLACE_BIN, or installed from conda-forge into the user's cache."""

import asyncio
import fcntl
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from kubeplace.placement.errors import InputError, quote

_NEWEST = "1.34"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm")


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kubeplace")


def kubernetes_version() -> str:
    version = os.environ.get("KUBEPLACE_KUBERNETES") or _NEWEST
    if not re.fullmatch(r"1\.\d+", version):
        raise InputError(f"KUBEPLACE_KUBERNETES is {quote(version)}, and must be a version such as {_NEWEST}")
    return version


def find_programs(tell: Callable[[str], None]) -> Path:
    if given := os.environ.get("KUBEPLACE_BIN"):
        if missing := [name for name in PROGRAMS if not os.access(Path(given, name), os.X_OK)]:
            raise InputError(f"KUBEPLACE_BIN is {given}, which lacks {', '.join(missing)}")
        return Path(given).resolve()
    version = kubernetes_version()
    return installed(
        [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd", "kubernetes-helm 4.*"],
        tell,
    )


def installed(specs: list[str], tell: Callable[[str], None] = lambda _: None) -> Path:
    """The folder with these conda-forge packages' programs."""
    prefix = cache_folder() / f"programs-{hashlib.sha256(repr(specs).encode()).hexdigest()[:8]}"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done := prefix / ".installed").exists():
            tell(f"Installing from conda-forge, once: {', '.join(specs)}")
            try:
                asyncio.run(_install(specs, prefix))
            except Exception as error:  # rattler's exceptions have no common base
                hint = f"set KUBEPLACE_BIN to a folder that has {', '.join(PROGRAMS)}"
                raise InputError(f"cannot install from conda-forge: {error}. To do without, {hint}") from None
            done.touch()
    return prefix / "bin"


async def _install(specs: list[str], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
