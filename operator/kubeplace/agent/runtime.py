"""What else on the node touches NVIDIA's cards: its container runtime, and an MPS daemon."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from kubeplace.agent import cdi

# The GPU Operator's, and a package's.
_CONFIGS = (
    "/usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
    "/etc/nvidia-container-runtime/config.toml",
)
SETTING = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_PIPES = "/tmp/nvidia-mps"


def bypass(host: Path) -> str | None:
    """The file by which the runtime gives a container the cards that its NVIDIA_VISIBLE_DEVICES names."""
    for name in _CONFIGS:
        try:
            return name if tomllib.loads((host / name[1:]).read_text()).get(SETTING, True) else None
        except OSError:
            continue
        except ValueError:
            return name
    return None


@dataclass(frozen=True)
class Mps:
    """Paths on the node. A client needs the daemon's pipes, and the same /dev/shm."""

    pipes: Path = Path(_PIPES)
    shm: Path | None = None

    def edits(self, host: Path) -> list[cdi.Edits]:
        """None while no daemon runs."""
        if not (host / str(self.pipes).lstrip("/") / "control").exists():
            return []
        folders = {_PIPES: self.pipes, "/dev/shm": self.shm}
        mounts = [
            cdi.Mount(str(own), inside, "bind", ["rbind", "rw"]) for inside, own in folders.items() if own
        ]
        return [cdi.Edits(env=[f"CUDA_MPS_PIPE_DIRECTORY={_PIPES}"], mounts=mounts)]
