"""A nomination on a node that is cordoned."""

import pytest

from kubeplace.operator.preemption.cordons import CordonedRooms
from tests.manifests import GPU, node
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting


@pytest.mark.parametrize(("tolerations", "left"), [([], []), ([{"operator": "Exists"}], ["a"])])
@in_virtual_time
async def test_it_is_given_up_unless_its_pod_tolerates_the_cordon(tolerations, left):
    urgent = refused(waiting("urgent", {GPU: 1}, priority=5, tolerations=tolerations))
    cluster = Cluster(node("a", 1), running("old", "a", 0), urgent)
    assert (await cluster.evicted(), cluster.rooms()) == (["old"], ["a"])
    cluster.kill_all()
    cluster.nodes["a"]["spec"] = {"unschedulable": True}
    cluster.start(CordonedRooms(cluster.api, (await cluster.cache()).mirror, cluster.nodes).run())
    await cluster.wait(3)
    assert cluster.rooms() == left
