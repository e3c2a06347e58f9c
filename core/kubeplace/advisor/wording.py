"""The answers as lines of text."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from kubeplace.advisor.answers import (
    Advice,
    BoundPod,
    DeviceRequest,
    Explanation,
    Fit,
    GangAnswer,
    PastUsage,
    PendingPod,
    Position,
    QueuedWorkload,
    QuotaItem,
    QuotaState,
    RunTimeAnswer,
    Step,
    Usage,
    WorkloadAnswer,
    WorkloadFit,
)
from kubeplace.api.names import ANOTHER_TENANT, RUN_TIME, Json
from kubeplace.placement.amounts import ONE
from kubeplace.placement.device_asks import shown
from kubeplace.placement.durations import duration
from kubeplace.placement.names import CARD_CLASSES
from kubeplace.placement.words import class_name, heading, hours_of, size

HEADINGS = {
    "memoryMib": "memory (MiB)",
    "costPerHour": "cost an hour",
    "idleSince": "idle since",
    "cardHours": "card-hours",
    "startsBy": "starts by",
    "runTime": "run time",
    "gpus": "GPUs",
    "fpgas": "FPGAs",
    "cpus": "CPUs",
}
_SHOWN, _NAMED = 10, 4
_LODGING = {
    "spot": "as a spot pod. It is evicted when that one needs the room",
    "declared": "since it declared that it would end in time. If it overruns, it is evicted when that one "
    "is due, where the chart allows that",
    "queue": "since pods like it end in time, or it was ahead in the queue. It is not evicted for that one",
}


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Row(str):
    """A line of a table. It keeps its cells, so that a page can show the same words as a real table."""

    cells: Sequence[str]
    is_head: bool


def columns(rows: Sequence[Json], indent: str = "") -> Iterator[str]:
    if not rows:
        return
    keys = list(dict.fromkeys(key for row in rows for key in row))
    head = [HEADINGS.get(key, key) for key in keys]
    body = [[printable(str(row.get(key, ""))) for key in keys] for row in rows]
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    for cells in (head, *body):
        text = indent + "   ".join(map(str.ljust, cells, widths)).rstrip()
        line = Row(text.upper() if cells is head else text)
        line.cells, line.is_head = cells, cells is head
        yield line


def csv_text(rows: Sequence[Json]) -> str:
    """Return the rows as CSV. A text that starts like a formula is quoted, or a spreadsheet would run it."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for cells in (*rows[:1], *(row.values() for row in rows)):
        texts = (printable(cell) if isinstance(cell, str) else cell for cell in cells)
        writer.writerow(
            f"'{t}" if isinstance(t, str) and t.lstrip().startswith(tuple("=+-@")) else t for t in texts
        )
    return out.getvalue()


def quotas(states: Sequence[QuotaState]) -> Iterator[str]:
    rows: list[Json] = []
    for state in states:
        own = {"quota": "  " * state["level"] + state["name"], "weight": f"{state['weight']:g}"}
        rows += [
            (own if one is state["resources"][0] else {}) | quota_cells(one) for one in state["resources"]
        ]
    yield from columns(rows) if rows else ["No PlacementQuota applies."]
    yield from (f"{state['name']}: {state['problem']}." for state in states if state["problem"])


def quota_cells(item: QuotaItem) -> dict[str, str]:
    """Return one resource of a quota in the user's words and units."""
    name = item["resourceClass"]

    def sized(amount: float | None) -> str:
        return "-" if amount is None else size(name, round(amount * ONE))

    budgets = (
        f"{round(one['left'], 1):,g} of {one['hours']:,g} {hours_of(name)}"
        + (f", until {one['renewsAt']}" if one["renewsAt"] else "")
        for one in item["budgets"]
    )
    return {
        "resource": f"{item['model']} {class_name(name)}".strip(),
        "guarantee": sized(item["guarantee"]),
        "used": sized(item["used"]),
        "borrowed": sized(None if item["guarantee"] is None else item["borrowed"]),
        "limit": sized(item["limit"]),
        "budget left": "; ".join(budgets) or "-",
    }


def queue(workloads: Sequence[QueuedWorkload]) -> Iterator[str]:
    rows: list[Json] = []
    for one in workloads:
        row = {key: value for key, value in one.items() if key not in ("reason", "heldRoom")}
        row["cards"] = "?" if one["cards"] is None else f"{one['cards']:g}"
        row |= {"startsBy": one["startsBy"] or "-", "runTime": brief_run_time(one["runTime"])}
        rows.append(row | {"reason": one["reason"]})
    yield from columns(rows) if rows else ["No workload is waiting."]


def brief_run_time(run_time: RunTimeAnswer) -> str:
    """Return it for a column, where a learned time is marked as an estimate."""
    if run_time["source"] not in ("declared", "learned"):
        return run_time["source"]
    return ("~" if run_time["source"] == "learned" else "") + duration(run_time["seconds"] or 0)


def _run_time(run_time: RunTimeAnswer | None) -> Iterator[str]:
    if run_time is None:
        return
    source, counted = run_time["source"], duration(run_time["seconds"] or 0)
    counts = "as never ending" if source == "service" else f"as {counted}"
    if source == "declared":
        yield f"Its run time is {counted}, as declared."
    elif "declared" in run_time:
        percent = run_time.get("overrunPercent")
        by = f" for {percent}% of their card-time" if percent else ""
        declared = duration(run_time["declared"])
        yield f"It declares {declared}, but its namespace's pods overrun{by}, so it counts {counts}."
    elif source == "learned":
        yield f"Its run time is about {counted}, as learned from ended pods like it."
    elif source == "service":
        yield f"It is a service, and counts {counts}."
    else:
        yield f"Its run time is unknown, and counts {counts}; the annotation {RUN_TIME} declares one."


def once_ended(pods: Sequence[str]) -> str:
    """Return the clause that names the pods for which a room waits, or an empty text if there are none."""
    return f", once {some(pods)} {'has' if len(pods) == 1 else 'have'} ended" if pods else ""


def some(names: Sequence[str], most: int = _NAMED) -> str:
    """Return the first few names, how many more there are, and how many pods are another tenant's."""
    named = [name for name in names if name != ANOTHER_TENANT]
    hidden, rest = len(names) - len(named), []
    if len(named) > most:
        rest.append(f"{len(named) - most:,} more")
    if hidden:
        rest.append(f"{'a pod' if hidden == 1 else f'{hidden:,} pods'} of {ANOTHER_TENANT}")
    return " and ".join(filter(None, (", ".join([*named[:most], *rest[:-1]]), *rest[-1:])))


def _queue_terms(found: PendingPod | WorkloadAnswer, *, is_gang: bool) -> Iterator[str]:
    """A single pod's held room is in its standing already."""
    held = found.get("heldRoom")
    if held and is_gang:
        yield f"Its room is on {some(held['nodes'])}{once_ended(held['waitsFor'])}."
    if "noHeldRoom" in found:
        yield f"{found['noHeldRoom']}."
    yield from _position(found.get("queue"))
    yield from _run_time(found.get("runTime"))
    yield from _start(found["expectedStart"])
    if held and held["waitsFor"] and not found["expectedStart"]:
        yield "No start time can be given, since it is not known when those pods end."


def usage_tables(used: Usage) -> Json:
    """Return the tables by class and by model, with each class in the user's words and with its unit."""
    unknown = {f"(unknown {name})": f"({class_name(name)} of unknown model)" for name in CARD_CLASSES}
    return {
        "class": [row | {"class": heading(row["class"])} for row in used["class"]],
        "model": [row | {"model": unknown.get(row["model"], row["model"])} for row in used["model"]],
    }


def summary(used: Usage) -> Iterator[str]:
    cost, waiting = used["costPerHour"], used["waiting"]
    if "othersCards" in used:
        yield f"Cards that other pods hold, and that are in neither USED nor FREE: {used['othersCards']:,g}."
    if used["idleCards"]:
        yield from ("Held, but idle:", *columns(used["idleCards"], "  "), "")
    yield f"{used['strandedGpus']:,.1f} free GPUs are stranded: an average pod here could not use them."
    if used.get("heldCards"):
        yield f"Idle cards that are held for waiting workloads, at no cost to them: {used['heldCards']:,g}."
    if cost["fleet"]:
        yield f"What is held costs {cost['used']:,.2f} an hour, of the fleet's {cost['fleet']:,.2f}."
    if not used["installed"]:
        yield (
            "kubeplace is not installed here: this is from Nodes and Pods, and a pod's card is a guess "
            "unless a ResourceClaim names it."
        )
    if "fitNow" in waiting:
        yield (
            f"Of {waiting['pods']:,} waiting pods, {waiting['fitNow']:,} would fit under kubeplace now, and "
            f"{waiting['fitIfPlacedByKubeplace']:,} had it placed the pods that hold cards."
        )
    elif waiting["pods"]:
        yield f"Waiting pods: {waiting['pods']:,}."


def past_usage(used: PastUsage, tables: Sequence[Sequence[Json]]) -> Iterator[str]:
    for rows in filter(None, tables):
        yield from columns([row | {k: f"{row[k]:,.2f}" for k in ("cardHours", "cost")} for row in rows])
        yield ""
    cost = f", which cost {used['cost']:,.2f}" if used["cost"] else ""
    yield f"From {used['since']} to {used['until']}: {used['cardHours']:,.2f} card-hours{cost}."
    if not used["complete"]:
        yield "The operator has recorded nothing since then. It catches up when it runs again."


def explained(found: Explanation | WorkloadAnswer, *, wide: bool) -> Iterator[str]:
    if found["state"] in ("Waiting", "Running", "NoPods"):
        yield from workload(found, wide=wide)
    elif found["state"] == "Bound":
        yield from bound(found)
    elif found["state"] == "Evicted":
        yield f"{found['pod']} was evicted. {found['why']}."
    elif found["state"] in ("Pending", "Gated"):
        yield from pending(found, wide=wide)
    else:
        where = f"on {found['node']}" if found["node"] else "without a node"
        yield f"{found['pod']} has ended ({found['state']}) {where}. It holds nothing, and waits for nothing."


def bound(found: BoundPod) -> Iterator[str]:
    yield f"{found['pod']} is on {found['node']}" + (f", with {found['cards']}." if found["cards"] else ".")
    if found.get("unconfirmed"):
        yield "Those cards are a guess. On a managed node, its containers wait until one is free for them."
    for claim in found.get("resourceClaims", ()):
        yield f"Its ResourceClaim {claim['name']} has {', '.join(claim['devices'])}."
    idle = found.get("idle")
    if idle:
        counts = "It counts as spot" if idle["spot"] else f"From {idle['spotAt']} it counts as spot"
        yield f"Its cards, and those of any gang that it is in, have been idle since {idle['since']}."
        yield f"{counts}, so other pods may preempt it, until a card is busy again."
    yield from _run_time(found.get("runTime"))
    if "lodges" in found:
        yield f"It was let into room that was held for another, {_LODGING[found['lodges']]}."
    verdict = found["verdict"]
    if not verdict:
        yield f"No decision of kubeplace's is on record for it; its scheduler is {found['scheduler']}."
        return
    yield from (
        "",
        f"It fitted {verdict['passed']:,} of the {verdict['offered']:,} nodes on offer.",
        f"The best, under the policy {verdict['policy']}:",
    )
    rows = [
        {"": "*" if host["name"] == found["node"] else "", "node": host["name"]}
        | _in_decimals({"weight": round(sum(host["scores"].values()), 6) + 0.0} | host["scores"])
        for host in verdict["hosts"]
    ]
    yield from columns(rows, "  ")
    if rows and rows[0]["node"] != found["node"]:
        yield "A draw, or the pod's own preferences, decided against the first."
    if len(verdict["cards"]) > 1:
        yield from ("", "The best cards on that node; the first weigher that differs decides:")
        rows = [
            {"": "*" if choice["name"] == found["cards"] else "", "cards": choice["name"]}
            | _in_decimals(choice["scores"])
            for choice in verdict["cards"]
        ]
        yield from columns(rows, "  ")


def _in_decimals(scores: dict[str, float]) -> dict[str, str]:
    return {name: f"{Decimal(str(score)):f}" for name, score in scores.items()}


def pending(found: PendingPod, *, wide: bool) -> Iterator[str]:
    if found["state"] == "Gated":
        yield f"{found['pod']} has scheduling gates, so no scheduler looks at it yet."
    else:
        yield f"{found['pod']} is Pending."
        yield from (f"{problem}." for problem in found.get("claimProblems", ()))
        if not (found["schedulerSays"] or found.get("claimProblems")):
            yield f"No scheduler has decided on it yet. Is one named {found['scheduler']} running?"
    gang = found.get("gang")
    said = [f"{line}." for line in (*found["standing"], *found.get("ignored", ()))]
    yield from dict.fromkeys((*_gang(gang), *said) if gang else said)
    yield from _queue_terms(found, is_gang=gang is not None)
    yield from ("", *_nodes(found, wide=wide))


def _position(queue: Position | None) -> Iterator[str]:
    if queue and queue["of"] > 1:
        yield f"It is number {queue['position']:,} of {queue['of']:,} in the queue, for {queue['tenant']}."


def _start(moment: str | None) -> Iterator[str]:
    if moment:
        yield f"It should start at {moment}, if pods end as expected and no more come."


def _nodes(found: PendingPod, *, wide: bool) -> Iterator[str]:
    alone = ", for this pod alone" if "gang" in found else ""
    yield from (f"Of {found['nodes']:,} nodes{alone}:", *_funnel(found["funnel"], wide=wide))
    for step in found["beyondTheSnapshot"]:
        yield f"  At its last try, kube-scheduler also counted {step['removed']}: {step['reason']}"
    if found["fitsOn"]:
        yield f"  {found['fitsOn']:,} are left that it fits."
    yield from _device_requests(found.get("deviceRequests", ()), wide=wide)
    if found["schedulerSays"] and (wide or found["fitsOn"]):
        yield from ("", f"kube-scheduler's last word: {found['schedulerSays']}")
    if found["nearestMisses"]:
        yield from ("", "Nearest misses:")
        yield from (f"  {miss['node']}: {miss['reason']}" for miss in found["nearestMisses"])
    if found["advice"] or not (found["fitsOn"] or "gang" in found):
        yield from ("", *_advice(found["advice"]))
    yield from _caveat(found["unchecked"])


def workload(found: WorkloadAnswer, *, wide: bool) -> Iterator[str]:
    subject = f"{found['workload']} in the namespace {found['namespace']}"
    if found["state"] == "NoPods":
        yield f"{subject} has no pods that run or wait."
        if "why" in found:
            yield f"{found['why']}."
        if "fit" in found:
            yield from ("If they were created now:", *_workload_fit(found["fit"], wide=wide))
        return
    yield f"{subject}: {found['running']:,} running, {found['waiting']:,} waiting."
    yield from (f"{line}." for line in found["ignored"])
    yield from _queue_terms(found, is_gang=True)
    # Those that run need no more words, so they are the first to be left out.
    gangs = sorted(found["gangs"], key=lambda gang: gang["state"] == "Running")
    for gang in gangs if wide else gangs[:_SHOWN]:
        yield from ("", *_gang(gang))
    if not wide and len(gangs) > _SHOWN:
        yield from ("", f"It has {len(gangs) - _SHOWN:,} more gangs; -o wide lists all.")
    for pod in found["pods"]:
        if "gang" in pod:
            yield from ("", f"Its member {pod['pod']} fits no node.", *_nodes(pod, wide=wide))
        else:
            brief = pod | {"ignored": [], "expectedStart": None}
            brief.pop("queue", None)
            brief.pop("heldRoom", None)
            yield from ("", *pending(brief, wide=wide))
    members = found.get("members", [])[: None if wide else _SHOWN]
    if members:
        yield from ("", *columns([dict(member) for member in members], "  "))
        if found["running"] > len(members):
            yield f"  and {found['running'] - len(members):,} more"


def _gang(gang: GangAnswer) -> Iterator[str]:
    counts = [f"running {gang['running']:,}" + (f" of {gang['size']:,}" if gang["size"] else "")]
    if gang["size"] and gang["running"] + gang["waiting"] > gang["size"]:
        counts = [f"running {gang['running']:,} (it needs {gang['size']:,})"]
    others = {
        "waiting": gang["waiting"],
        "behind scheduling gates": gang["gated"],
        "finished": gang["finished"],
        "to be created later": gang["expected"],
    }
    counts += [f"{count:,} {words}" for words, count in others.items() if count]
    yield f"Gang {gang['name']}: {', '.join(counts)}."
    if gang["state"] == "Fits":
        more = f" and {len(gang['nodes']) - _SHOWN:,} more" if len(gang["nodes"]) > _SHOWN else ""
        yield f"There is room for it now, on {', '.join(gang['nodes'][:_SHOWN])}{more}."
        if "operatorSays" in gang:
            yield f"The operator's last word: {gang['operatorSays']}."
    yield from (f"{line}." for line in (gang["reason"], *gang["ignored"]) if line)


def _funnel(steps: Sequence[Step], *, wide: bool) -> Iterator[str]:
    rows = [{"removed": step["removed"], "left": step["left"], "reason": step["reason"]} for step in steps]
    if wide:
        rows = [row | {"such as": ", ".join(step["examples"])} for row, step in zip(rows, steps, strict=True)]
    return columns(rows, "  ")


def _device_requests(requests: Sequence[DeviceRequest], *, wide: bool) -> Iterator[str]:
    for one in requests:
        whose = f"Request {one['request']} of claim {one['claim']}" if one["claim"] else "The pod"
        wanted = "all" if one["wanted"] is None else one["wanted"]
        yield from (
            "",
            f"{whose} wants {wanted} of DeviceClass {one['deviceClass']}. "
            f"Of {one['devices']:,} device{'s' * (one['devices'] != 1)}, {one['free']:,} could be had:",
        )
        rows, has_several = [], sum(step["rule"] == "DeviceClass" for step in one["funnel"]) > 1
        for step in one["funnel"]:
            words = step["condition"]
            if step["rule"] == "DeviceClass" and (wide or has_several or "error" in step):
                words += f", by {shown(step['expression'])}"
            if "error" in step:
                words += f"; {'it fails' if 'expression' in step else 'for the others'}: {step['error']}"
            if wide or step["removed"] or "expression" in step or step["rule"] == "InUse":
                rows.append({"removed": step["removed"], "left": step["left"], "devices that": words})
        yield from columns(rows, "  ")


def _advice(advice: Sequence[Advice]) -> Iterator[str]:
    yield "It would fit if you did one of these:" if advice else "No single change would make it fit."
    yield from (f"  {one['text']}" + ("" if "action" in one else f"  (on {one['node']})") for one in advice)


def _caveat(unchecked: Sequence[str]) -> Iterator[str]:
    if unchecked:
        yield f"Not checked here: {', '.join(unchecked)}."


def fit(found: Fit, *, wide: bool) -> Iterator[str]:
    if found["displaced"]:
        lost = found["displacedWithoutRoom"]
        yield f"{found['displaced']:,} pods lose their node, and {len(lost):,} find no other" + (
            f": {', '.join(lost[:_SHOWN])}." if lost else "."
        )
    for one in found["workloads"]:
        yield from _workload_fit(one, wide=wide)


def _workload_fit(one: WorkloadFit, *, wide: bool) -> Iterator[str]:
    room, gangs = "", one.get("gangs", [])
    if one.get("roomFor", 0) > one["fit"]:
        least, whole = "at least " if one["roomForMore"] else "", " pods in such gangs" if gangs else ""
        room = f" There is room for {least}{one['roomFor']:,}{whole}."
    yield f"{one['kind']} {one['name']}: {one['fit']:,} of {one['wanted']:,} fit.{room}"
    reasons = [gang["reason"] for gang in gangs if gang["reason"]]
    notes = dict.fromkeys((*one.get("ignored", ()), *(note for gang in gangs for note in gang["ignored"])))
    yield from (f"{line}." for line in (*notes, *(reasons if wide else reasons[:_SHOWN])))
    places = Counter((place["node"], place["cards"]) for place in one["placements"])
    rows = [{"pods": count, "node": node, "cards": cards} for (node, cards), count in places.items()]
    yield from columns(rows if wide else rows[:_SHOWN], "  ")
    if not wide and len(rows) > _SHOWN:
        yield f"  and {len(rows) - _SHOWN:,} more; -o wide lists all"
    if one["funnel"]:
        yield from (
            f"The {'next' if one['fit'] else 'first'} does not fit:",
            *_funnel(one["funnel"], wide=wide),
        )
    yield from _device_requests(one.get("deviceRequests", ()), wide=wide)
    yield from (f"{line}." for line in one.get("keptOut", ()))
    if "startsBy" in one:
        yield f"If it were created now, it should start at {one['startsBy']}, if pods end as expected."
    if one["advice"]:
        yield from _advice(one["advice"])
    yield from _caveat(one["unchecked"])
