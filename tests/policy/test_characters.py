import pytest

from kubeplace.placement.errors import InputError
from tests.manifests import GPU, node, pod, resource
from tests.policy.fleet import Fleet

KEY, IO = "kubeplace.io/workload-character", "io: disk.device.iops > 1000"
TOSCA = """
disky:
  derived_from: tosca.nodes.Root
  properties:
    disk.device.iops: {type: integer, constraints: [{greater_than: 9}]}
"""


@pytest.mark.parametrize(
    ("annotations", "host"),
    [
        ({}, "a"),
        ({KEY: IO}, "b"),
        ({"workload_character": IO}, "b"),
        ({"kubeplace.io/flavor": "disky"}, "b"),
        ({KEY: TOSCA}, "b"),
        ({KEY: "cpu_util > 90"}, "a"),
        ({KEY: "cpu_util > 90; disk.device.iops >= 5"}, "b"),
        ({KEY: "disk.device.iops < 10"}, "a"),
        ({KEY: "vcpus > 8 and disk.device.iops > 1000"}, "a"),
    ],
)
def test_pods_that_would_contend_are_kept_apart(annotations, host):
    flavor = resource("Flavor", "disky", extraSpecs={"workload_character": IO})
    fleet = Fleet(
        node("a", 2), node("b", 2), flavor, pod("first", {GPU: 1}, annotations={KEY: IO}, nodeName="a")
    )
    assert fleet.host(pod("second", {GPU: 1}, annotations=annotations)) == host


def test_they_share_a_host_rather_than_wait():
    fleet = Fleet(node("a", 2), pod("first", {GPU: 1}, annotations={KEY: IO}, nodeName="a"))
    assert fleet.host(pod("second", {GPU: 1}, annotations={KEY: IO})) == "a"


@pytest.mark.parametrize("key", [KEY, "kubeplace.io/service-level"])
def test_an_unreadable_one_is_named_and_hides_no_usage(key):
    fleet = Fleet(node("a", 1), pod("first", {GPU: 1}, annotations={key: "cpu_util >"}, nodeName="a"))
    assert fleet.host(pod("plain", {GPU: 1})) is None
    with pytest.raises(InputError, match=f"{key}: .*"):
        fleet.host(pod(annotations={key: "cpu_util >"}))
