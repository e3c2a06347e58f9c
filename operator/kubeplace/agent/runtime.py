"""What else on the node touches NVIDIA's cards: its container runtime, and an MPS daemon."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from kubeplace.agent import cdi

# Where the GPU Operator and a distribution's package put the runtime's config.
_CONFIGS = (
    "/usr/local/nvidia/toolkit/.config/nvidia-container-runtime/config.toml",
    "/etc/nvidia-container-runtime/config.toml",
)
SETTING = "accept-nvidia-visible-devices-envvar-when-unprivileged"
_PIPES = "/tmp/nvidia-mps"


def bypass(host: Path) -> str | None:
    """Return the config file that lets any container pick its cards by NVIDIA_VISIBLE_DEVICES, or None."""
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
    """Where an MPS daemon is on the node. A client needs the daemon's pipes, and the same /dev/shm."""

    pipes: Path = Path(_PIPES)
    shm: Path | None = None

    def edits(self, host: Path) -> list[cdi.Edits]:
        """Return the edits that connect a container to the daemon, or none while no daemon runs."""
        if not (host / str(self.pipes).lstrip("/") / "control").exists():
            return []
        folders = {_PIPES: self.pipes, "/dev/shm": self.shm}
        mounts = [
            cdi.Mount(str(own), inside, "bind", ["rbind", "rw"]) for inside, own in folders.items() if own
        ]
        return [cdi.Edits(env=[f"CUDA_MPS_PIPE_DIRECTORY={_PIPES}"], mounts=mounts)]
