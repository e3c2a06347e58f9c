from pathlib import Path

import pytest

from kubeplace.agent import cdi
from kubeplace.agent.runtime import SETTING, Mps, bypass
from kubeplace.discovery.nvidia_smi import read_usage
from tests.host import Host

CONFIG = "/etc/nvidia-container-runtime/config.toml"


@pytest.mark.parametrize(
    ("text", "found"),
    [(None, None), (f"#{SETTING} = false", CONFIG), (f"{SETTING} = false", None), ("= [", CONFIG)],
)
def test_the_runtime_takes_the_variable_unless_it_is_told_not_to(tmp_path, text, found):
    if text:
        Host(tmp_path).write(CONFIG, text)
    assert bypass(tmp_path) == found


def test_a_client_is_joined_to_mps_only_while_it_runs(tmp_path):
    mps = Mps(Path("/run/mps/pipe"), Path("/run/mps/shm"))
    assert mps.edits(tmp_path) == []
    Host(tmp_path).write("/run/mps/pipe/control", "")
    adjustment = cdi.adjustment(tmp_path, mps.edits(tmp_path), {})
    mounts = {mount.destination: mount.source for mount in adjustment.mounts}
    assert mounts == {adjustment.env[0].value: "/run/mps/pipe", "/dev/shm": "/run/mps/shm"}


def test_a_recorded_cards_processes(test_data):
    (usage,) = read_usage((test_data / "samples/nvidia-smi/a10g.xml").read_text()).values()
    assert (usage.processes, usage.busy_percent) == ([(725, 22)], 0)
