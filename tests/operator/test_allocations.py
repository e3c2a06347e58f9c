"""Pods that come without the extender, on the API server in memory."""

import pytest

from tests.manifests import NVIDIA, node
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import waiting
from tests.policy.test_quotas import cards, quota


@pytest.mark.parametrize("scheduler", ["default-scheduler", "kubeplace"])
@in_virtual_time
async def test_a_pod_that_names_a_vendor_node_over_its_quota_is_reported(scheduler):
    cluster = Cluster(node("a", 1, mode="vendor"), quota(cards(limit=0)))
    cluster.add(waiting("p", {NVIDIA: 1}, nodeName="a", schedulerName=scheduler))
    await cluster.evicted()
    assert [reason for reason, _ in cluster.events()] == ["OverQuota"]


@in_virtual_time
async def test_a_running_pod_that_writes_our_annotations_gets_no_card_over_its_quota():
    forged = {"gpu-fraction": "1", "kubeplace.io/allocation": "p", "kubeplace.io/cards": "a.gpu-0"}
    pod = waiting("p", {"cpu": 1}, nodeName="a", annotations=forged) | {"status": {"phase": "Running"}}
    cluster = Cluster(node("a", 1), quota(cards(limit=0)), pod)
    await cluster.evicted()
    assert [use["resourceClass"] for use in cluster.claim("p")["spec"]["resources"]] == ["VCPU"]
