import asyncio
import csv
import json
from unittest.mock import Mock

import pytest

from kubeplace.advisor import wording
from kubeplace.cluster import reviews
from kubeplace.cluster.client import ClusterError
from kubeplace.console import pages, views
from kubeplace.console.doors import SecretDoor
from kubeplace.console.server import Settings
from kubeplace.console.sources import Freshness
from kubeplace.placement.errors import InputError
from tests.advisor.tenants import POD, full_node
from tests.cli.test_questions import NASTY
from tests.console.site import SAME_ORIGIN, in_real_time, serving, words
from tests.console.test_leaks import LARGE, everything
from tests.manifests import GPU, MILLI, allocation, node, pod, resource
from tests.scheduling.test_gangs import of

FORM = "application/x-www-form-urlencoded"
MOVE = {"action": "Move", "batch": 1, "namespace": "ml", "pod": {"name": "a", "uid": "a"}, "reason": NASTY}
MOVE |= {"fromNode": "n", "to": {"nodeName": "m"}}
PLAN = resource("ActionPlan", "tidy", goal="defragment", decision="Pending", moves=[MOVE])


@in_real_time
async def test_an_empty_cluster_says_so_on_each_page():
    async with serving() as site:
        said = {"/": "No node has", "/queue": "No workload is waiting", "/teams": "No PlacementQuota"}
        for address, text in (said | {"/plans": "There are no ActionPlans"}).items():
            assert text in await site.text(address)
        assert await (await site.get("/teams.csv")).text() == "start,quota,namespace,cardHours,cost\n"


@in_real_time
async def test_a_workloads_page_has_the_command_lines_words():
    async with serving(*full_node()) as site:
        page = await site.text(f"/workloads/ml/{POD}")
        found = await site.answer(f"namespaces/ml/explanations?name={POD}")
        lines = [line for line in wording.explained(found, wide=False) if "should start" not in line]
        assert [line for line in lines if " ".join(line.split()).lower() not in page.lower()] == []
        assert found["advice"][0]["text"] in page.partition(lines[0])[0]


@in_real_time
async def test_a_running_workloads_page_leads_to_its_pods():
    member = of("ml", pod("train-0", {GPU: 1}, nodeName="n"))
    member["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "j", "controller": True}
    ]
    async with serving(node("n", 1), member) as site:
        html = await (await site.get("/workloads/ml/job/train", "ann")).text()
        assert "ml/train-0 n" in words(html)
        assert 'href="/workloads/ml/train-0"' in html


@in_real_time
async def test_a_suspended_jobs_page_says_that_first():
    spec = {"suspend": True, "parallelism": 2, "template": pod(limits={GPU: 1})}
    metadata = {"name": "j", "namespace": "ml", "annotations": {"kubeplace.io/gang-size": "2"}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
    async with serving(node("n", 1), job) as site:
        page = await site.text("/workloads/ml/job/j", "ann")
        assert ("Why it has no pods: It is suspended." in page, "Why it waits" in page) == (True, False)


@in_real_time
async def test_a_tenants_figures_tell_its_share_from_the_others_and_agree():
    pods = (
        of("ml", pod("mine", {MILLI: 250}, nodeName="n")),
        of("lab", pod("theirs", {MILLI: 500}, nodeName="n")),
        of("ml", pod("waits", {GPU: 1})),
        of("ml", pod("gated", {GPU: 1}, schedulingGates=[{"name": "later"}])),
    )
    async with serving(node("n", 1), *pods) as site:
        assert 'class="other" style="--u:75%;--yours:25%"' in await (await site.get("/", "ann")).text()
        used, cards = [await site.answer(f"namespaces/ml/{one}", "ann") for one in ("usage", "cards")]
        assert (used["othersCards"], used["waiting"]["pods"], cards["waitingPods"]) == (0.5, 1, 1)
        assert "othersCards" not in await site.answer("usage")
        assert "Those that wait are in the queue" in await site.text("/?q=waits", "ann")


@in_real_time
async def test_what_if_says_where_or_when_or_what_is_wrong():
    async with serving(*full_node()[:-1], node("m", 1)) as site:
        said = {
            json.dumps(pod("small", {GPU: 1})): "1 of 1 fit",
            LARGE: "If it were created now, it should start at",
            json.dumps(pod("typo", {GPU: 1}, schedulerName="kubplace")): "perhaps not as you meant it",
            "kind: [": "expected node content",
        }
        for manifest, text in said.items():
            assert text in words(await (await site.post("/what-if", "ann", manifest=manifest)).text())
        # None of them has stayed.
        assert (await site.answer("cards"))["fleet"]["free"] == 1


@in_real_time
async def test_the_csv_has_each_teams_hours():
    async with serving(*everything()) as site:
        rows = csv.DictReader((await (await site.get("/teams.csv?since=1d")).text()).splitlines())
        assert [(row["quota"], row["cardHours"]) for row in rows] == [
            ("ml-team", "2.0"),
            ("secret-team", "2.0"),
        ]


@in_real_time
async def test_users_text_stays_text():
    outside = allocation("vm", ("n.gpu-0", "PGPU", 1), consumer={"kind": "External", "name": NASTY})
    async with serving(node("n", 1, model=NASTY, labels={"rack": NASTY}), outside, PLAN) as site:
        responses = [await site.get(one) for one in ("/", "/nodes/n", "/plans/tidy", f"/?q={NASTY}")]
        responses += [await site.get(f"/teams?since={NASTY}"), await site.post("/what-if", manifest=NASTY)]
        for response in responses:
            html = await response.text()
            assert ("</i><script>" in html, "&lt;/i&gt;&lt;script&gt;" in html) == (False, True)
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]


@in_real_time
async def test_bad_addresses_get_a_page_that_names_the_cause():
    async with serving(node("n", 1)) as site:
        for address, status, cause in (
            ("/?page=0", 400, "not the number of a page"),
            ("/queue?page=" + "9" * 5000, 400, "not the number of a page"),
            ("/?page=" + "0" * 5000 + "1", 400, "not the number of a page"),
            ("/teams?since=ever", 400, "is not a time"),
            ("/nodes/m", 400, "o node with cards is named"),
            ("/workloads/ml/gone", 404, "has no pod"),
            ("/workloads/ml/job/gone", 404, "has no job"),
            ("/workloads/ml/dog/rex", 400, "trainjob, workload."),
            ("/plans/gone", 404, "o ActionPlan is named"),
            ("/elsewhere", 404, "Not found"),
        ):
            response = await site.get(address)
            assert (response.status, cause in await response.text()) == (status, True), address


@in_real_time
async def test_a_workload_that_is_refused_is_not_said_to_be_missing(monkeypatch):
    async with serving(node("n", 1)) as site:
        monkeypatch.setattr(site.source, "ask", Mock(side_effect=InputError("it needs more memory")))
        response = await site.get("/workloads/ml/large")
        assert (response.status, "t needs more memory." in await response.text()) == (400, True)


@in_real_time
async def test_bad_forms_get_a_page_that_names_the_cause():
    async with serving(node("n", 1)) as site:
        for address, kind, body, status, cause in (
            ("/sign-in", FORM, b"token=\xff", 400, "form cannot be read"),
            ("/what-if", FORM, b"manifest=\xff", 400, "form cannot be read"),
            ("/what-if", f"{FORM}; charset=none", b"manifest=", 400, "form cannot be read"),
            ("/what-if", "multipart/form-data; boundary=b", b"manifest", 400, "form cannot be read"),
            ("/sign-in", FORM, b"token=ann&next=http://[", 400, "is not an address"),
            ("/sign-in", FORM, b"token=" + b"a" * 2**16, 413, "body size"),
        ):
            headers = SAME_ORIGIN | {"Authorization": "Bearer ann", "Content-Type": kind}
            response = await site.pages.post(address, headers=headers, data=body)
            assert (response.status, cause in await response.text()) == (status, True), body[:30]


@in_real_time
async def test_a_form_is_not_read_for_a_stranger_nor_awaited_for_ever(monkeypatch):
    async def unfinished():
        yield b"manifest="
        await asyncio.Event().wait()

    monkeypatch.setattr(pages, "_FORM_SECONDS", 0.01)
    async with serving(node("n", 1)) as site:
        for address, user, status in (
            ("/what-if", "wrong", 401),
            ("/what-if", "ann", 408),
            ("/sign-in", "", 408),
        ):
            headers = SAME_ORIGIN | {"Authorization": f"Bearer {user}", "Content-Type": FORM}
            async with site.pages.post(address, headers=headers, data=unfinished()) as response:
                assert response.status == status


@in_real_time
async def test_strangers_tokens_do_not_keep_tenants_from_the_api(monkeypatch):
    free = asyncio.Event()

    async def slowly_nobody(client, token):
        await free.wait()

    monkeypatch.setattr(reviews, "_WAITING", 8)
    monkeypatch.setattr(reviews, "user_of", slowly_nobody)
    async with serving(node("n", 1)) as site:
        flood = [asyncio.create_task(site.get("/", f"junk-{number}")) for number in range(9)]
        assert (await next(asyncio.as_completed(flood))).status == 429
        assert await site.answer("namespaces/ml/queue", "ann") == {"workloads": []}
        free.set()
        assert sorted(one.status for one in await asyncio.gather(*flood)) == [401] * 8 + [429]


@in_real_time
async def test_a_large_fleet_comes_in_pages(monkeypatch):
    monkeypatch.setattr(views, "NODES_A_PAGE", 2)
    async with serving(*(node(f"host-{number}", 1) for number in (1, 2, 10))) as site:
        first, second = await site.text("/"), await site.text("/?page=2")
        assert ["host-2" in first, "host-10" in first, "host-10" in second] == [True, False, True]


@in_real_time
async def test_visitors_sign_in_and_see_a_namespace_of_their_own():
    async with serving(node("n", 1)) as site:
        assert [(await site.get("/queue", user)).status for user in ("", "wrong", "nobody")] == [
            401,
            401,
            403,
        ]
        assert "waiting in lab" in await site.text("/queue", "bob")
        assert "waiting in ml" in await site.text("/queue?namespace=ml", "bob")
        assert (await site.post("/sign-in", "", token="wrong")).status == 401
        for there, here in (
            ("/teams?since=1d", "/teams?since=1d"),
            ("//evil.test/x", "/x"),
            ("/\\evil", "/%5Cevil"),
        ):
            response = await site.post("/sign-in", "", token="ann", next=there)
            assert (response.status, response.headers["Location"]) == (303, here)
        assert "HttpOnly" in response.headers["Set-Cookie"]
        assert (await site.get("/queue", "")).status == 200
        await site.post("/sign-out", "")
        assert (await site.get("/queue", "")).status == 401
        assert (await site.get("/queue?token=ann&page=1", "")).headers["Location"] == "/queue?page=1"


@in_real_time
async def test_a_laptops_console_admits_only_the_holder_of_its_link():
    door = SecretDoor(Mock(), Mock(), is_tenant=False)
    assert [await door.admit(token, "") for token in ("", "é", door.secret[:-1])] == [None] * 3
    assert (await door.admit(door.secret, "ml")).namespace == "ml"
    with pytest.raises(InputError, match="needs --bearer-tokens"):
        Settings("0.0.0.0", 8444)


@in_real_time
async def test_a_plan_is_decided_by_a_post_from_the_same_origin_with_the_visitors_token():
    async with serving(node("n", 1), PLAN) as site:

        def stored():
            return site.cluster.objects["actionplans"]["", "tidy"]

        form = {"uid": stored()["metadata"]["uid"], "decision": "Approved"}
        for headers in ({}, {"Origin": "https://evil.test"}, {"Sec-Fetch-Site": "same-site"}):
            assert (await site.post("/plans/tidy", headers=headers, **form)).status == 403
        await site.get("/plans/tidy?decision=Approved&uid=" + form["uid"])
        assert (await site.post("/plans/tidy", **form | {"uid": "an earlier one"})).status == 409
        assert stored()["spec"]["decision"] == "Pending"
        site.lent.clear()
        origin = {"Origin": str(site.pages.make_url("").origin())}
        assert (await site.post("/plans/tidy", "ann", origin, **form)).status == 303
        assert (stored()["spec"]["decision"], set(site.lent)) == ("Approved", {"ann"})

        def forbid(method, *_):
            if method == "PATCH":
                raise ClusterError(403, "ann cannot patch actionplans")

        site.cluster.hooks.append(forbid)
        refused = await site.post("/plans/tidy", "ann", **form | {"decision": "Cancelled"})
        assert (refused.status, "cannot patch actionplans" in await refused.text()) == (403, True)


@in_real_time
async def test_open_tabs_wait_for_a_change_and_share_its_answer(monkeypatch):
    async with serving(node("n", 1)) as site:
        known = {"If-None-Match": (await site.get("/")).headers["ETag"]}
        with monkeypatch.context() as briefly:
            briefly.setattr(pages, "_FOLLOW_SECONDS", 0)
            assert (await site.get("/", **known)).status == 304
        asked = Mock(wraps=site.source.ask)
        monkeypatch.setattr(site.source, "ask", asked)
        tabs = [asyncio.create_task(site.get("/", **known)) for _ in range(20)]
        site.cluster.add(node("newcomer", 1))
        assert all(["newcomer" in await (await tab).text() for tab in tabs])
        assert asked.call_count == 1


@in_real_time
async def test_a_page_says_when_it_is_stale_or_cut_off(monkeypatch):
    async with serving(node("n", 1)) as site:
        assert "as it was" not in await site.text("/")
        monkeypatch.setattr(site.source, "freshness", lambda: Freshness(300))
        assert "Stale" in await site.text("/")
        monkeypatch.setattr(site.source, "freshness", lambda: Freshness(0, "no answer from 10.0.0.1"))
        pages = await site.text("/"), await site.text("/", "ann")
        assert [("Cut off" in one, "10.0.0.1" in one) for one in pages] == [(True, True), (True, False)]
