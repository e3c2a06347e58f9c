"""What each page asks, and so what its template is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import msgspec

from kubeplace.advisor import wording
from kubeplace.advisor.explanations import says_not_found
from kubeplace.api.names import Json
from kubeplace.cluster import plans
from kubeplace.cluster.client import ClusterError, path
from kubeplace.cluster.snapshot import list_all
from kubeplace.cluster.visibility import MAX_BYTES, Question, Resource
from kubeplace.console.charts import hours_chart, time_chart
from kubeplace.console.doors import Visitor
from kubeplace.console.sources import Source
from kubeplace.placement.errors import InputError, quote

NODES_A_PAGE, WORKLOADS_A_PAGE = 120, 50
# With no more nodes than this, their cards are also listed.
_NODES_IN_DETAIL = 4
PERIODS = "1d", "7d", "30d", "90d"


@dataclass(frozen=True)
class Visit:
    """`given` has the parts of the address, the query and the form."""

    source: Source
    visitor: Visitor
    given: Mapping[str, str]

    async def ask(self, resource: Resource, **terms: Any) -> Json:
        question = Question(resource, self.visitor.namespace, **terms)
        answer = await self.source.ask(question, is_tenant=self.visitor.is_tenant)
        return msgspec.json.decode(answer, type=Json)

    @property
    def page(self) -> int:
        text = self.given.get("page", "1")
        if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text) > 0):
            raise InputError(f"{quote(text)} is not the number of a page")
        return int(text)


async def cluster(visit: Visit) -> Json:
    terms = {"search": visit.given.get("q", "")} | {
        key: visit.given.get(key, "") for key in ("rack", "model")
    }
    cards = await visit.ask("cards", offset=(visit.page - 1) * NODES_A_PAGE, limit=NODES_A_PAGE, **terms)
    in_detail = any(terms.values()) and cards["matching"] <= _NODES_IN_DETAIL
    return {"cards": cards, "page": visit.page, "size": NODES_A_PAGE, "in_detail": in_detail} | terms


async def node(visit: Visit) -> Json:
    return {"node": (await visit.ask("cards", name=visit.given["name"]))["nodes"][0]}


async def queue(visit: Visit) -> Json:
    rows = await visit.ask("queue", offset=(visit.page - 1) * WORKLOADS_A_PAGE, limit=WORKLOADS_A_PAGE)
    timeline = await visit.ask("timeline")
    chart = time_chart(timeline, rows["workloads"])
    return rows | {"timeline": timeline, "chart": chart, "page": visit.page, "size": WORKLOADS_A_PAGE}


async def workload(visit: Visit) -> Json:
    name = visit.given["name"]
    found: Any = await _explanation(visit, name)
    waiting = found.get("pods", [found])
    fix = next((one for pod in waiting for one in pod.get("advice", ())), None)
    return {"name": name, "found": found, "fix": fix, "lines": list(wording.explained(found, wide=False))}


async def _explanation(visit: Visit, name: str) -> Json:
    """A name without a kind is a pod's, or else a gang's, as it is in the queue."""
    not_found = []
    for meaning in [name] if "/" in name else [name, f"gang/{name}"]:
        try:
            return await visit.ask("explanations", name=meaning)
        except InputError as error:
            if not says_not_found(error, visit.visitor.namespace):
                raise
            not_found.append(error)
    raise ClusterError(HTTPStatus.NOT_FOUND, f"{not_found[0]} that runs or waits")


async def teams(visit: Visit) -> Json:
    used = await _history(visit)
    since = visit.given.get("since", "7d")
    return await visit.ask("quotas") | {
        "used": used,
        "chart": hours_chart(used),
        "since": since,
        "periods": PERIODS,
    }


async def teams_csv(visit: Visit) -> str:
    return wording.csv_text((await _history(visit))["periods"]) or "start,quota,namespace,cardHours,cost\n"


async def _history(visit: Visit) -> Json:
    return await visit.ask("history", since=visit.given.get("since", "7d"), periods=True)


async def what_if(visit: Visit) -> Json:
    manifest = visit.given.get("manifest", "")
    if not manifest.strip():
        return {"manifest": manifest}
    if len(manifest.encode(errors="replace")) > MAX_BYTES:
        return {"manifest": "", "mistake": f"it is above the limit of {MAX_BYTES >> 20} MiB"}
    try:
        found: Any = await visit.ask("fits", manifests=manifest)
    except InputError as error:
        return {"manifest": manifest, "mistake": str(error)}
    return {"manifest": manifest, "found": found, "lines": list(wording.fit(found, wide=False))}


async def all_plans(visit: Visit) -> Json:
    async with visit.visitor.client() as client:
        try:
            listed = await list_all(client, "ActionPlan", "actionplans")
        except ClusterError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            listed = []
    return {"plans": sorted(listed, key=lambda one: one["metadata"]["creationTimestamp"], reverse=True)}


async def plan(visit: Visit) -> Json:
    name = visit.given["name"]
    async with visit.visitor.client() as client:
        stored = await client.get(path("actionplans", name))
    if stored is None:
        raise ClusterError(HTTPStatus.NOT_FOUND, f"no ActionPlan is named {quote(name)}")
    decided = stored["spec"]["decision"]
    possible = {"Pending": (plans.APPROVED, plans.CANCELLED), plans.APPROVED: (plans.CANCELLED,)}.get(
        decided, ()
    )
    return {"plan": stored, "choices": [one for one in possible if plans.is_open_to(stored, one)]}


async def decide(visit: Visit) -> None:
    """The form has the UID of the plan that its visitor saw."""
    shown, decision = await plan(visit), visit.given.get("decision", "")
    if decision not in shown["choices"] or visit.given.get("uid") != shown["plan"]["metadata"]["uid"]:
        raise ClusterError(HTTPStatus.CONFLICT, "the plan has changed since you saw it; look at it again")
    async with visit.visitor.client() as client:
        await plans.decide(client, visit.given["name"], visit.given["uid"], decision)
