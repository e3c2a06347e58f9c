import json

import pytest

from kubeplace.agent import cdi
from kubeplace.agent.nri import RefusedError
from kubeplace.api.reports import Card, Slice
from tests.host import Host


def card(number, vendor="nvidia", **fields):
    return Card(
        kind="GPU", vendor=vendor, index=number, id=f"GPU-{number}", paths=[f"/dev/nvidia{number}"], **fields
    )


def specs(folder, **nodes):
    devices = [
        {
            "name": name.replace("_", "-"),
            "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{n}"} for n in own]},
        }
        for name, own in nodes.items()
    ]
    Host(folder).write("etc/cdi/nvidia.yaml", json.dumps({"devices": devices}))
    for number, text in enumerate(("", "{", "devices: 3", "\0")):
        Host(folder).write(f"run/cdi/broken-{number}.yaml", text)
    return cdi.read_specs(folder)


def paths(edits):
    return edits and [node.path for part in edits for node in part.device_nodes]


def test_a_spec_with_outdated_names_gives_no_card_to_another(tmp_path):
    cards = card(0), card(1), card(2)
    found = specs(tmp_path, GPU_0=[1], GPU_1=[0], all=[0, 1, 2])
    assert [paths(cdi.edits_for(found, c, c, cards)) for c in cards] == [
        ["/dev/nvidia0"],
        ["/dev/nvidia1"],
        None,
    ]


def test_a_slice_is_found_by_its_name_alone(tmp_path):
    parent = card(0, slices=[Slice(index=i, id=f"MIG-{i}", paths=["/dev/nvidia0"]) for i in range(2)])
    found = specs(tmp_path, GPU_0=[0], MIG_0=[0, 100])
    given = [paths(cdi.edits_for(found, parent, part, [parent])) for part in parent.slices]
    assert given == [["/dev/nvidia0", "/dev/nvidia100"], None]


def test_other_vendors_cards_need_no_spec_but_a_device_node(tmp_path):
    amd = card(0, "amd")
    edits = cdi.edits_for([], amd, amd, [amd])
    with pytest.raises(RefusedError, match="/dev/nvidia0: No such file"):
        cdi.adjustment(tmp_path, edits, {})
    Host(tmp_path).device("nvidia0", 1, 3)
    (device,) = cdi.adjustment(tmp_path, edits, {}).linux.devices
    assert (device.path, device.type, device.major, device.minor) == ("/dev/nvidia0", "c", 1, 3)


def test_a_card_is_found_where_a_drivers_container_keeps_its_nodes(tmp_path):
    nodes = [{"path": f"/dev/nvidia{n}", "hostPath": f"/run/nvidia/driver/dev/nvidia{n}"} for n in range(2)]
    devices = [{"name": n, "containerEdits": {"deviceNodes": [node]}} for n, node in enumerate(nodes)]
    Host(tmp_path).write("run/cdi/nvidia.json", json.dumps({"devices": devices}))
    cards = card(0), card(1)
    given = [paths(cdi.edits_for(cdi.read_specs(tmp_path), c, c, cards)) for c in cards]
    assert given == [["/dev/nvidia0"], ["/dev/nvidia1"]]


def test_an_outdated_spec_gives_no_slice_to_another(tmp_path):
    parts = [Slice(index=i, id=f"MIG-{i}", paths=["/dev/nvidia0", f"/dev/nvidia10{i}"]) for i in range(2)]
    parent, found = card(0, slices=parts), specs(tmp_path, MIG_0=[0, 101], MIG_1=[0, 101])
    given = [paths(cdi.edits_for(found, parent, part, [parent])) for part in parent.slices]
    assert given == [None, ["/dev/nvidia0", "/dev/nvidia101"]]


def test_amds_partitions_need_no_spec(tmp_path):
    parts = [Slice(index=i, id=f"GPU-0/{i}", paths=[f"/dev/nvidia{i}"]) for i in range(2)]
    parent, found = card(0, "amd", slices=parts), specs(tmp_path, all=[0, 1])
    given = [paths(cdi.edits_for(found, parent, part, [parent])) for part in parent.slices]
    assert given == [["/dev/nvidia0"], ["/dev/nvidia1"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("devices: !!bool maybe", "does not fit its YAML tag"),
        ("devices: !!int ''", "does not fit its YAML tag"),
        ("devices: !!timestamp soon", "does not fit its YAML tag"),
        pytest.param("- " * 100_000, "nested past the limit", id="deep"),
        pytest.param(
            "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "aliases expand it",
            id="aliases",
        ),
    ],
)
def test_a_broken_spec_is_logged_and_hides_no_other(tmp_path, caplog, text, cause):
    folder = tmp_path / "etc/cdi"
    folder.mkdir(parents=True)
    (folder / "broken.yaml").write_text(text)
    (folder / "good.yaml").write_text("devices: [&a {name: a}, *a]")
    assert [len(spec.devices) for spec in cdi.read_specs(tmp_path)] == [2]
    assert cause in caplog.text
