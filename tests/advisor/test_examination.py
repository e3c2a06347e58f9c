"""How much the doctor asks of the API server."""

from kubeplace.advisor.examination import Examination
from tests.manifests import resource
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time


@in_virtual_time
async def test_one_snapshot_serves_the_checks_of_autoscalers_and_of_dra(monkeypatch):
    device_class = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu"}}
    api, listed = Cluster(resource("NodeTemplate", "large"), device_class | {"spec": {}}).api, []
    call = api.call

    async def with_version_and_reviews(method, address, **options):
        if address == "/version" or address.endswith("accessreviews"):
            return {"gitVersion": "v1.34.3", "status": {"allowed": True}}
        return await call(method, address, **options)

    monkeypatch.setattr(api, "call", with_version_and_reviews)
    api.hooks.append(lambda _, address, __: listed.append(address.rpartition("/")[2]))
    await Examination(api).symptoms()
    assert listed.count("inventories") == 1
