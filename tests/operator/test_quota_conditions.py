"""A quota's Ready condition follows its place in the tree."""

from kubeplace.cluster.client import path
from kubeplace.operator.steering import Steering
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.scheduling.test_quota_tree import department, team


@in_virtual_time
async def test_a_condition_changes_with_the_other_quotas():
    async def reasons():
        await cluster.wait(1)
        quotas = cluster.api.objects["placementquotas"]
        return {name: quota["status"]["conditions"][0]["reason"] for (_, name), quota in quotas.items()}

    cluster = Cluster(team("vision", "research", guarantee=4), team("ads"))
    cluster.start(Steering(cluster.api, lambda: None).run())
    assert await reasons() == {"vision": "ParentMissing", "ads": "Valid"}
    cluster.add(department("research", weight=0))
    assert await reasons() == {"vision": "Valid", "ads": "Valid", "research": "Invalid"}
    for spec, reason in (
        ({"weight": 1, "parent": "vision"}, "Cycle"),
        (department("research", guarantee=2)["spec"] | {"parent": None}, "GuaranteesAboveParent"),
    ):
        await cluster.api.patch(path("placementquotas", "research"), {"spec": spec})
        assert await reasons() == {"vision": reason, "ads": "Valid", "research": reason}
    cluster.api.remove("placementquotas", "research", "")
    assert await reasons() == {"vision": "ParentMissing", "ads": "Valid"}
