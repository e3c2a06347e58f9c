import asyncio
import json
import os
import signal
import time
from contextlib import nullcontext
from unittest.mock import Mock

import psutil
import pytest

from kubeplace.advisor.fit import what_if
from kubeplace.advisor.forecast import forecast
from kubeplace.advisor.questions import Advisor
from kubeplace.cli.explaining import explain_all
from kubeplace.cluster import visibility
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.snapshot import snapshot
from kubeplace.cluster.store import Store
from kubeplace.cluster.visibility import MAX_BYTES, Answer, Question
from kubeplace.console import reading, readings, turns
from kubeplace.console.forking import ForkingSnapshot
from kubeplace.console.reading import Reading
from kubeplace.discovery.nodes import read_node
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.snapshot import Snapshot
from tests.advisor.holds import NOW
from tests.advisor.tenants import SCENARIOS, theirs
from tests.console.site import in_real_time, serving
from tests.console.test_leaks import everything
from tests.controllers import leaderworkerset
from tests.controllers.samples import WORKER
from tests.manifests import GPU, node, pod
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.scheduling.test_gangs import of
from tests.scheduling.test_trust import of_kueue, workload


class Unruly:
    """An advisor that does what a question's name says."""

    def answer(self, question, *, is_tenant):
        while question.name == "spin":
            signal.pause()
        while question.name == "1" and time.process_time() < 0.05:
            pass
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
async def test_a_fork_that_has_answered_is_cleared_away_and_its_cpu_time_is_counted():
    one = Reading(Unruly)
    assert await one.wait_loaded()
    await one.ask(Question("cards", name="1"), is_tenant=False)
    process = psutil.Process(one._pid)
    while process.children():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    times = process.cpu_times()
    await one.close()
    assert times.children_user + times.children_system > 0


@in_real_time
async def test_a_tenant_with_many_questions_takes_one_place_and_is_refused_past_its_limit(monkeypatch):
    monkeypatch.setattr(turns, "WAITING_A_TENANT", 2 * turns.QUICK_PLACES)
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


@pytest.mark.parametrize(
    ("name", "is_slow"), [("", True), ("job/big", True), ("gang/g", False), ("pod/p", False), ("p", False)]
)
@in_real_time
async def test_a_slow_explanation_holds_up_no_quick_question(monkeypatch, name, is_slow):
    monkeypatch.setattr(turns, "_WAIT_SECONDS", 0)
    taking = turns.Turns()
    async with taking.take(Question("explanations", "ml", name), is_tenant=True):
        with nullcontext() if is_slow else pytest.raises(ClusterError, match="other questions"):
            async with taking.take(Question("queue", "ml"), is_tenant=True):
                pass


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


@in_real_time
async def test_a_small_manifest_cannot_make_a_tenants_answer_enormous():
    first = f"- &p {json.dumps(pod('x' * 100_000, {GPU: 1}))}\n"
    async with serving(node("n", 1)) as site:
        response = await site.call("namespaces/ml/fits", "ann", {"manifests": first + "- *p\n" * 25})
        assert (await response.json())["message"] == "the answer is above the limit of 2 MiB"


def test_a_fit_counts_a_node_without_providers_wherever_it_is_answered():
    objects, given = (
        [node("old", 1), *read_node(node("old", 1)).manifests, node("new", 2)],
        [pod("p", {GPU: 2})],
    )
    served = Advisor(Snapshot(objects)).answer(Question("fits", manifests=json.dumps(given)))
    assert served == what_if(objects, given, "default", (), (), "")
    assert served["fits"]


@in_virtual_time
async def test_explain_of_all_pods_goes_by_those_that_wait_now_and_not_by_the_reading(monkeypatch):
    async def ask(_, question):
        old = Snapshot([node("n", 1), pod("bound-since", {GPU: 1}), pod("known", {GPU: 2})])
        return Answer(Advisor(old).answer(question))

    monkeypatch.setattr(visibility, "ask", ask)
    cluster = Cluster(pod("known", {GPU: 2}), pod("new", {GPU: 2}))
    answers = await explain_all(cluster.api, "default", "")
    assert [one["pod"] for one in answers] == ["default/known", "default/new"]


@in_real_time
async def test_a_reading_that_cannot_be_made_leaves_the_last_one_in_use_and_says_so(monkeypatch):
    async with serving(node("n", 1)) as site:
        monkeypatch.setattr(os, "fork", Mock(side_effect=OSError("no more processes")))
        site.cluster.add(node("m", 1))
        assert (await site.answer("cards"))["matching"] == 1
        assert "reading of the cluster failed" in site.source.freshness().trouble


@in_virtual_time
async def test_a_nodes_heartbeat_and_images_are_no_change_to_the_store_but_its_readiness_is():
    cluster = Cluster([node("n", 1)])
    store = Store(cluster.api)
    cluster.start(store.run())
    await store.synced.wait()

    async def changes(ready, heartbeat):
        version, condition = store.version, {"type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat}
        status = {"conditions": [condition], "images": [{"names": [heartbeat]}]}
        cluster.api.change("nodes", cluster.api.objects["nodes"]["", "n"], {"status": status})
        await cluster.wait(1)
        return store.version > version

    await changes("True", "first")
    assert not await changes("True", "second")
    assert await changes("False", "third")


def test_a_fork_gives_what_a_copy_that_is_loaded_anew_does_and_changes_nothing():
    objects, large = everything(), Question("fits", "ml", manifests=json.dumps(pod("large", {GPU: 1})))
    answers = []
    for world in (Snapshot(objects), ForkingSnapshot(objects)):
        before = Advisor(world).answer(Question("cards"))
        answers.append((forecast(world, NOW), Advisor(world).answer(large)))
        assert Advisor(world).answer(Question("cards")) == before
        with pytest.raises(InputError, match="not of your namespace"):
            Advisor(world).answer(Question("fits", "ml", manifests=json.dumps(theirs(pod()))), is_tenant=True)
    assert answers[0] == answers[1]
    assert answers[0][0]


@in_real_time
async def test_the_first_answer_after_a_rest_knows_of_a_neighbour_that_came_meanwhile(monkeypatch):
    monkeypatch.setattr(readings, "_UNFOLLOWED_SECONDS", 0)
    async with serving(node("n", 1), of_kueue("p", {GPU: 2})) as site:
        site.cluster.served.add(("kueue.x-k8s.io/v1beta2", "workloads"))
        site.cluster.add(of("default", workload("w", {GPU: 2})))
        answer = await site.answer("namespaces/default/explanations?name=p")
        assert "Kueue admitted it by a sum" in json.dumps(answer)
