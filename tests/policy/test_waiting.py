import asyncio
from unittest.mock import AsyncMock, Mock

from kubeplace.extender.waiting import Waiting
from kubeplace.policy.json_filter import JsonFilter
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod
from tests.manifests import node, pod
from tests.policy.fleet import Fleet


def test_a_fault_in_one_waiting_pods_decision_stops_no_other(monkeypatch):
    monkeypatch.setattr(JsonFilter, "_truth", Mock(side_effect=TypeError))
    pods = pod("odd", annotations={"kubeplace.io/query": '["not", false]'}), pod("plain")
    pods[1]["metadata"]["uid"] = "plain"
    client = AsyncMock()

    async def nudge():
        waiting = Waiting(client, Fleet(node("a"), *pods).mirror, Mock())
        for one in pods:
            waiting.add(f"default/{one['metadata']['name']}", needs_of(read_pod(one)))
        task = asyncio.create_task(waiting.run())
        while not (client.patch.called or task.done()):
            await asyncio.wait([task], timeout=0.05)
        task.cancel()

    asyncio.run(asyncio.wait_for(nudge(), 30))
    assert [call.args[0].rpartition("/")[2] for call in client.patch.call_args_list] == ["plain"]
