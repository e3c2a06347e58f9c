"""What `kubectl get pq` shows of a quota's use."""

import asyncio

from kubeplace.operator.quota_status import QuotaStatuses
from tests.manifests import GPU, MEMORY, MILLI, node, resource
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import waiting


@in_virtual_time
async def test_the_summary_is_in_a_pods_words_and_the_list_in_the_ledgers():
    entries = [
        {"resourceClass": "PGPU", "limit": 2},
        {"resourceClass": "PGPU", "model": "T4"},
        {"resourceClass": "CUSTOM_GPU_MEMORY_MB", "limit": 40960},
    ]
    quota = resource("PlacementQuota", "lab", namespaces=["default"], resources=entries)
    pod = waiting("p", {GPU: 1, MILLI: 500, MEMORY: "8Gi"})
    cluster = Cluster(node("a", 1, model="T4", memory=16384), quota, pod)
    extender = await cluster.extender()
    await extender.filter("p")
    await extender.bind("p", "a")
    writing = asyncio.create_task(QuotaStatuses(cluster.api, extender.mirror).run())
    await cluster.wait(3)
    writing.cancel()
    status = cluster.api.objects["placementquotas"]["", "lab"]["status"]
    assert status["summary"] == "GPUs 0.5/2, T4 GPUs 0.5, GPU memory 8Gi/40Gi"
    assert [use["used"] for use in status["resources"]] == ["500m", "500m", "8192"]
