import asyncio
import json
import os
import signal

import psutil
import pytest

from kubeplace.advisor.questions import Advisor
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.snapshot import snapshot
from kubeplace.cluster.store import Store
from kubeplace.cluster.visibility import MAX_BYTES, Question
from kubeplace.console import reading, readings
from kubeplace.console.reading import Reading
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.snapshot import Snapshot
from tests.advisor.tenants import SCENARIOS
from tests.console.site import in_real_time, serving
from tests.console.test_leaks import everything
from tests.controllers import leaderworkerset
from tests.controllers.samples import WORKER
from tests.manifests import GPU, node, pod
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time


class Unruly:
    """An advisor that does what a question's name says."""

    def answer(self, question, *, is_tenant):
        while question.name == "spin":
            signal.pause()
        if question.name == "hoard":
            return {"bytes": len(bytes(64 * 2**30))}
        return {"quotient": 1 / int(question.name)}


@in_real_time
async def test_a_question_that_runs_away_or_fails_harms_no_other(monkeypatch):
    monkeypatch.setattr(reading, "ANSWER_SECONDS", 1)
    one = Reading(Unruly)
    assert await one.wait_loaded()
    for name, error, text in (
        ("spin", ClusterError, "given up"),
        ("hoard", InputError, "more memory"),
        ("0", ClusterError, "the server's log"),
    ):
        with pytest.raises(error, match=text):
            await one.ask(Question("cards", name=name), is_tenant=False)
    assert await one.ask(Question("cards", name="2"), is_tenant=False) == b'{"quotient":0.5}'
    await one.close()


@in_real_time
async def test_a_tenant_with_many_questions_takes_one_place_and_is_refused_past_its_limit(monkeypatch):
    monkeypatch.setattr(readings, "WAITING_A_TENANT", 2 * readings.AT_ONCE)
    async with serving(node("n", 1)) as site:
        free, ask = asyncio.Event(), Reading.ask

        async def slow_for_lab(self, question, **terms):
            if question.namespace == "lab":
                await free.wait()
            return await ask(self, question, **terms)

        monkeypatch.setattr(Reading, "ask", slow_for_lab)
        flood = [asyncio.create_task(site.call("namespaces/lab/queue", "bob")) for _ in range(9)]
        assert (await next(asyncio.as_completed(flood))).status == 429
        assert await site.answer("namespaces/ml/queue", "ann") == {"workloads": []}
        free.set()
        assert sorted(one.status for one in await asyncio.gather(*flood)) == [200] * 8 + [429]


@in_real_time
async def test_a_change_is_in_the_next_answer_and_a_dead_reading_is_replaced():
    before = set(psutil.Process().children())
    async with serving(node("n", 1)) as site:
        site.cluster.add(pod("late", {GPU: 2}))
        assert [row["name"] for row in (await site.answer("queue"))["workloads"]] == ["late"]
        os.kill(site.source._reading._pid, signal.SIGKILL)
        while not site.source._reading.has_died:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert len((await site.answer("queue"))["workloads"]) == 1
    assert set(psutil.Process().children()) <= before


@in_real_time
async def test_the_api_gives_what_the_command_line_would_work_out():
    async with serving(*everything()) as site:
        advisor = Advisor(Snapshot(await snapshot(site.cluster)))
        for name in ("cards", "queue", "usage", "quotas", "explanations"):
            assert await site.answer(name) == json.loads(json.dumps(advisor.answer(Question(name)))), name


@in_real_time
async def test_the_api_refuses_by_name_what_it_cannot_take():
    async with serving(node("n", 1)) as site:
        for address, user, body, status, cause in (
            ("", None, None, 401, "only the API server"),
            ("queue", None, None, 401, "only the API server"),
            ("pods", "root", None, 404, "Not Found"),
            ("queue?limit=-1", "root", None, 422, "limit"),
            ("usage?selector=a=>1", "root", None, 422, "not a selector"),
            ("fits?manifests=a", "root", None, 422, "body of a POST"),
            ("fits", "root", {"manifests": "#" * MAX_BYTES}, 413, "body size"),
            ("fits", "root", {"manifests": "kind: Pod\nmetadata: {name: p}\nspec: 7"}, 422, "Pod p"),
        ):
            response = await site.call(address, user, body)
            assert (response.status, cause in (await response.json())["message"]) == (status, True), address


@in_virtual_time
async def test_the_store_has_the_objects_of_a_snapshot_as_they_come_and_go():
    def names(objects):
        return sorted((one["kind"], one["metadata"]["name"]) for one in objects)

    cluster = Cluster(SCENARIOS["resource_claims"]())
    cluster.api.served.add(("kubeplace.io/v1alpha1", "allocations"))
    store = Store(cluster.api)
    cluster.start(store.run())
    await store.synced.wait()
    cluster.add(leaderworkerset.owner("serve", WORKER, 2))
    cluster.api.remove("pods", "p", "ml")
    await cluster.wait(30)
    assert names(store.objects()) == names(await snapshot(cluster.api))
    assert ("LeaderWorkerSet", "serve") in names(store.objects())
