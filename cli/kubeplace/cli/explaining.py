"""Finds what `explain` was asked about, in a cluster or in files, and gets the advisor's answer."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, cast

import msgspec

from kubeplace.advisor.answers import Explanation, PendingPod, WorkloadAnswer
from kubeplace.advisor.claim_users import claim_names
from kubeplace.advisor.explain import bound, finished, pending, preempted, scheduler_says
from kubeplace.advisor.explanations import POD_WORDS, Explanations, no_such_pod
from kubeplace.advisor.forecast import forecast
from kubeplace.advisor.gangs import GangAnswers
from kubeplace.advisor.supposed import WORKLOADS
from kubeplace.advisor.usage import scope
from kubeplace.advisor.workload_names import WorkloadName, workload_name
from kubeplace.api.names import Json
from kubeplace.cli.asking import from_the_server
from kubeplace.cli.output import tell
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.declared_kinds import learn_declared_kinds
from kubeplace.cluster.snapshot import list_all, pods_without_a_node, snapshot
from kubeplace.cluster.visibility import Question
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.snapshot import Snapshot, is_named, name_of
from kubeplace.state import manifests
from kubeplace.workload.pods import read_pod

_GANG_WAITS, _EVENTS_SENT = "reason=GangWaits", 100
# The kinds of workload that a snapshot does not hold.
_BESIDE_A_SNAPSHOT = tuple(kind for kind in WORKLOADS if kind not in manifests.KINDS)


async def explain_one(
    client: Client, given: str, namespace: str | None, *, fresh: bool = False
) -> Explanation | WorkloadAnswer:
    """Return the answer for a pod or a workload. A pod in a namespace named like a kind comes first."""
    prefix, _, name = given.rpartition("/")
    where = (namespace or client.namespace()) if prefix.lower() in POD_WORDS else prefix
    pod, refusal = None, None
    try:
        pod = await client.get(path("pods", name, where)) if name and "/" not in where else None
    except ClusterError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        refusal = error
    if pod is None and prefix.lower() not in POD_WORDS:
        await learn_declared_kinds(client)
        named = workload_name(given)
        if named:
            return await _explain_workload(client, given, named, namespace or client.namespace(), fresh=fresh)
    if refusal:
        raise refusal
    if name and (pod is None or "deletionTimestamp" in pod["metadata"]):
        about = f"involvedObject.kind=Pod,involvedObject.name={name}"
        evicted = preempted(f"{where}/{name}", await _events(client, about, where))
        if evicted:
            return evicted
    if pod is None:
        raise no_such_pod(where, name, prefix)
    return await _explain_pod(client, pod, where, fresh=fresh)


async def _explain_pod(client: Client, pod: Json, namespace: str, *, fresh: bool) -> Explanation:
    if read_pod(pod).finished:
        return finished(pod)
    if pod["spec"].get("nodeName"):
        allocation = await client.get(path("allocations", pod["metadata"]["uid"], namespace))
        return bound(pod, allocation, await _claims_of(client, pod, namespace))
    question = Question("explanations", namespace, pod["metadata"]["name"])
    served = None if fresh else await _from_the_server(client, question, [pod | {"kind": "Pod"}])
    if served:
        return cast(Explanation, served)
    world = await _world_around(client, [pod])
    return pending(world, pod, _starts(world), await _gangs(client, world, namespace))


async def _from_the_server(client: Client, question: Question, beside: list[Json]) -> Json | None:
    """Ask with what the server does not hold, or may not have seen yet."""
    events = await _events(client, _GANG_WAITS, question.namespace)
    latest = sorted(events, key=lambda one: one.get("lastTimestamp") or "")[-_EVENTS_SENT:]
    manifests = json.dumps([*beside, *latest]) if beside or latest else ""
    return await from_the_server(client, msgspec.structs.replace(question, manifests=manifests))


async def _claims_of(client: Client, pod: Json, namespace: str) -> list[Json]:
    """Return the pod's ResourceClaims, or none if the caller may not read them."""
    with suppress(ClusterError):
        found = [await client.get(path("resourceclaims", name, namespace)) for name in claim_names(pod)]
        return list(filter(None, found))
    return []


async def _explain_workload(
    client: Client, given: str, named: WorkloadName, namespace: str, *, fresh: bool
) -> WorkloadAnswer:
    try:
        beside = await _stored(client, named, namespace)
    except ClusterError as refusal:
        # Its pods may tell enough. If it has none, the refusal is the reason why there is no answer.
        try:
            return await _workload_answer(client, given, named, namespace, [], fresh=fresh)
        except InputError:
            raise refusal from None
    return await _workload_answer(client, given, named, namespace, beside, fresh=fresh)


async def _workload_answer(
    client: Client, given: str, named: WorkloadName, namespace: str, beside: list[Json], *, fresh: bool
) -> WorkloadAnswer:
    question = Question("explanations", namespace, given)
    served = None if fresh else await _from_the_server(client, question, beside)
    if served:
        return cast(WorkloadAnswer, served)
    try:
        world = Snapshot(await snapshot(client))
    except ClusterError:
        await _tell_last_words(client, named, namespace)
        raise
    events = await _events(client, _GANG_WAITS, namespace) if world.mirror.roster.gangs() else []
    return Explanations(world, _starts(world), [*beside, *events]).of_workload(named, namespace)


async def _stored(client: Client, named: WorkloadName, namespace: str) -> list[Json]:
    """Return the workload's own object, if it is of one of Kubernetes' kinds."""
    if named.kind not in (*_BESIDE_A_SNAPSHOT, "Job"):
        return []
    stored = await client.get(path(f"{named.kind.lower()}s", named.name, namespace))
    return [stored] if stored else []


async def _tell_last_words(client: Client, named: WorkloadName, namespace: str) -> None:
    """Tell a caller who may not list the cluster what its own namespace says of the workload."""
    pods = named.pods_in(Snapshot(await pods_without_a_node(client, namespace)), namespace)
    uids = {pod["metadata"]["uid"] for pod in pods}
    events = sorted(
        await _events(client, _GANG_WAITS, namespace), key=lambda one: one.get("lastTimestamp") or ""
    )
    told = [event["message"] for event in events if event["involvedObject"].get("uid") in uids]
    if told:
        tell(f"The operator's last word on {named}: {told[-1]}")
    elif pods:
        _tell_last_word(pods[0])


async def explain_all(
    client: Client, namespace: str | None, selector: str, *, fresh: bool = False
) -> Iterable[PendingPod]:
    """Return the answers lazily, so that the first prints at once. An empty `namespace` is all of them."""
    where = client.namespace() if namespace is None else namespace
    pods = list(filter(scope("", selector), await pods_without_a_node(client, where)))
    if not pods:
        tell(f"No such pod waits for a node in {f'the namespace {where}' if where else 'any namespace'}.")
        return []
    question = Question("explanations", where, selector=selector)
    served = None if fresh else await _all_from_the_server(client, question, pods)
    if served:
        return cast(list[PendingPod], served)
    world = await _world_around(client, pods)
    starts, gangs = _starts(world), await _gangs(client, world, where)
    return (pending(world, pod, starts, gangs) for pod in pods)


async def _all_from_the_server(client: Client, question: Question, pods: list[Json]) -> list[Json] | None:
    """Return an answer for each of these pods. Those that the server has not seen yet are sent to it."""
    served = await from_the_server(client, question)
    if served is None:
        return None
    known, answers = {one["pod"]: one for one in served["pods"]}, []
    for pod in pods:
        alone = Question("explanations", pod["metadata"]["namespace"], pod["metadata"]["name"])
        answer = known.get(name_of(pod)) or await _from_the_server(client, alone, [pod])
        if answer is None:
            return None
        answers.append(answer)
    return answers


async def _world_around(client: Client, pods: list[Json]) -> Snapshot:
    """Return the cluster's snapshot. A caller who may not list it is told kube-scheduler's last word."""
    try:
        return Snapshot(await snapshot(client))
    except ClusterError:
        for pod in pods:
            _tell_last_word(pod)
        raise


def _tell_last_word(pod: Json) -> None:
    tell(f"kube-scheduler's last word on {name_of(pod)}: {scheduler_says(pod) or 'none yet'}")


async def _gangs(client: Client, world: Snapshot, namespace: str) -> GangAnswers:
    events = await _events(client, _GANG_WAITS, namespace) if world.mirror.roster.gangs() else []
    return GangAnswers(world, events)


async def _events(client: Client, selector: str, namespace: str) -> list[Json]:
    with suppress(ClusterError):
        return await list_all(client, "Event", "events", {"fieldSelector": selector}, namespace)
    return []


class InFiles(Explanations):
    """Answers from manifests alone."""

    def __init__(self, objects: Sequence[Any]) -> None:
        beside = [item for item in filter(is_named, objects) if item["kind"] in _BESIDE_A_SNAPSHOT]
        left_out = set(map(id, beside))
        world = Snapshot([item for item in objects if id(item) not in left_out], strict=True)
        super().__init__(world, _starts(world), beside)


def _starts(world: Snapshot) -> dict[str, datetime]:
    return forecast(world, datetime.now(UTC))
