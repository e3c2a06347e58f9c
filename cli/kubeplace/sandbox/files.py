"""A sandbox's folder, and the lock that says whether it is running."""

import fcntl
from dataclasses import dataclass
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def kubeconfig(self) -> Path:
        return self.path / "kubeconfig"

    @property
    def endpoints(self) -> Path:
        return self.path / "endpoints.json"

    @property
    def kubectl(self) -> Path:
        return self.path / "bin" / "kubectl"

    @property
    def helm(self) -> Path:
        return self.path / "bin" / "helm"

    @property
    def etcd(self) -> Path:
        return self.path / "etcd"

    @property
    def lock(self) -> Path:
        return self.path / "sandbox.lock"

    def private(self, name: str) -> Path:
        """Keys, tokens, process ids and the components' configuration."""
        return self.path / "private" / name

    def log(self, component: str) -> Path:
        return self.path / "logs" / f"{component}.log"

    def try_lock(self) -> IO[str] | None:
        """The supervisor holds this lock for life, and writes its process id into the file."""
        file = self.lock.open("a+")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def running(self) -> bool:
        if not self.lock.exists():
            return False
        if file := self.try_lock():
            file.close()
        return file is None
