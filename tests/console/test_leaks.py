"""No route gives a tenant a name of another's. Each route is also asked by an administrator, who gets one."""

import json
import time
from typing import get_args

import pytest

from kubeplace.api.schema import time_text
from kubeplace.cluster.visibility import Resource
from kubeplace.console.pages import PAGES
from tests.advisor.tenants import MARKER, OTHER, POD, SCENARIOS, full_node, held_room, own, quotas, theirs
from tests.console.site import in_real_time, serving
from tests.manifests import GPU, node, pod, resource
from tests.planning.clusters import waiting


def record():
    start = time.time() // 3600 * 3600 - 3600
    times = {"start": time_text(start), "end": time_text(start + 3600), "until": time_text(start + 3600)}
    lines = [
        {"namespace": namespace, "quotas": [team], "cardSeconds": 7200}
        for namespace, team in (("ml", "ml-team"), (OTHER, "secret-team"))
    ]
    return resource("UsageRecord", "hour", **times, lines=lines)


def everything():
    """The other tenant runs, waits, has a quota and has a past. A department counts both tenants."""
    teams = [one | {"spec": one["spec"] | {"parent": "all"}} for one in quotas()]
    department = resource("PlacementQuota", "all", namespaces=["ml", OTHER])
    namespace = {"kind": "Namespace", "metadata": {"name": OTHER}}
    return [*held_room(), *theirs(waiting("secret-c", {GPU: 4})), *teams, department, record(), namespace]


LARGE = json.dumps(pod("large", {GPU: 4}))
QUESTIONS = {"history": "?since=1d&periods=true", "explanations": f"?name={POD}"}
ADDRESSES = {"/nodes/{name}": "/nodes/n", "/workloads/{namespace}/{name:.+}": f"/workloads/ml/{POD}"}


@in_real_time
async def test_no_resource_of_the_api_leaks():
    async with serving(*everything()) as site:
        for name in set(get_args(Resource)) - {"fits"}:
            address = name + QUESTIONS.get(name, "")
            whole = await site.answer(f"namespaces/ml/{address}" if name == "explanations" else address)
            assert MARKER in json.dumps(whole), name
            assert MARKER not in json.dumps(await site.answer(f"namespaces/ml/{address}", "ann")), name
            for elsewhere in (address, f"namespaces/{OTHER}/{address}"):
                assert (await site.call(elsewhere, "ann")).status == 403
    async with serving(*full_node()) as site:
        for user, is_told in (("root", True), ("ann", False)):
            answer = await site.answer("namespaces/ml/fits", user, {"manifests": LARGE})
            assert (MARKER in json.dumps(answer)) == is_told


@in_real_time
async def test_no_page_leaks_even_after_an_administrator_has_had_it():
    # Plans are read with the visitor's own token, and the empty form of What if has no answer.
    shared = [ADDRESSES.get(page.address, page.address) for page in PAGES if page.shared]
    async with serving(*everything()) as site:
        for address in (*shared, "/teams.csv", "/?q=n"):
            for asked in (address, f"{address}{'&' if '?' in address else '?'}namespace=ml"):
                whole, seen = await site.get(asked), await site.get(asked, "ann")
                assert (whole.status, seen.status) == (200, 200), asked
                assert MARKER not in await seen.text(), asked
            assert MARKER in await (await site.get(address)).text(), address
            if "workloads" not in address:
                assert (await site.get(f"{address.partition('?')[0]}?namespace={OTHER}", "ann")).status == 403
        assert "another tenant" in await site.text("/nodes/n", "ann")
        assert (await site.get(f"/workloads/{OTHER}/secret-c?namespace=ml", "ann")).status == 403
    async with serving(*full_node()) as site:
        pages = [await (await site.post("/what-if", user, manifest=LARGE)).text() for user in ("root", "ann")]
        assert [f"{OTHER}/secret-a" in one for one in pages] == [True, False]
        assert MARKER not in pages[1]


@pytest.mark.parametrize("name", SCENARIOS)
@in_real_time
async def test_no_way_of_waiting_leaks(name):
    async with serving(*SCENARIOS[name]()) as site:
        for address in ("cards", "queue", "timeline", "usage", "explanations", f"explanations?name={POD}"):
            assert MARKER not in json.dumps(await site.answer(f"namespaces/ml/{address}", "ann")), address


@in_real_time
async def test_a_tenant_cannot_learn_by_guessing_whether_a_name_exists():
    async with serving(*everything()) as site:
        for address in ("cards?search={}", f"explanations?name={OTHER}/{{}}", "explanations?name={}"):
            said = []
            for guess in ("secret-a", "secret-z"):
                response = await site.call(f"namespaces/ml/{address.format(guess)}", "ann")
                said.append((response.status, (await response.text()).replace(guess, "")))
            assert said[0] == said[1]
        assert (await site.answer("cards?search=secret-a"))["matching"] == 1


NO_REPLICAS = {"kind": "Deployment", "metadata": {"name": "d"}, "spec": {"replicas": 0, "template": pod()}}
POD_GROUP = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup", "metadata": {"name": "g"}}
POD_GROUP["spec"] = {"minMember": 2}


def probe(**where):
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"app": "guess"}},
    } | where
    return pod("probe", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})


@pytest.mark.parametrize(
    ("address", "body"),
    [
        ("fits", {"manifests": json.dumps(theirs(pod("p", {GPU: 1})))}),
        ("fits", {"manifests": json.dumps([pod("p", {GPU: 1}), node("new", 1)])}),
        ("fits", {"manifests": json.dumps(theirs(NO_REPLICAS))}),
        ("fits", {"manifests": json.dumps([pod("p", {GPU: 1}), *theirs(POD_GROUP)])}),
        ("fits", {"manifests": json.dumps(probe(namespaceSelector={}))}),
        ("fits", {"manifests": json.dumps(probe(namespaces=[OTHER]))}),
        ("explanations", {"name": "probe", "manifests": json.dumps(own(probe(namespaces=[OTHER])))}),
        (
            "explanations",
            {"name": "secret-c", "manifests": json.dumps(theirs(waiting("secret-c", {GPU: 4})))},
        ),
    ],
)
@in_real_time
async def test_a_tenant_brings_only_objects_of_its_own_namespace(address, body):
    async with serving(*everything()) as site:
        response = await site.call(f"namespaces/ml/{address}", "ann", body)
        assert (response.status, "namespace" in (await response.json())["message"]) == (422, True)


@in_real_time
async def test_the_address_decides_the_namespace_whatever_the_question_says():
    async with serving(*everything()) as site:
        for body in ({"namespace": OTHER}, {"namespace": ""}, {"resource": "usage", "namespace": OTHER}):
            rows = (await site.answer("namespaces/ml/queue", "ann", body))["workloads"]
            assert [row["namespace"] for row in rows] == ["ml"]
