"""`kubeplace plan`: show, approve, cancel and preview."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubeplace.advisor.wording import columns
from kubeplace.api.names import PHASES_OVER, SCHEDULER_NAME, Json
from kubeplace.cli.options import Context, Form, Kubeconfig, Report, SchedulerName, with_cluster
from kubeplace.cli.output import print_data, print_lines, tell
from kubeplace.placement.errors import InputError, quote

if TYPE_CHECKING:
    from kubeplace.cluster.client import Client

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Look at ActionPlans, and decide on them."
)

_NOT_INSTALLED = (
    "kubeplace is not installed here: this is what it would propose if it scheduled every pod, and a pod's "
    "card is a guess."
)

Name = Annotated[str, typer.Argument(metavar="PLAN", help="An ActionPlan, or an Audit for its latest plan.")]


@app.command()
def show(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[PLAN]", help="An ActionPlan or an Audit. Default: list the plans."),
    ] = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show a plan's moves, reasons and indicators, or an Audit's findings."""
    from kubeplace.cluster.snapshot import list_all

    if name is None:
        plans = with_cluster(
            kubeconfig, context, lambda client: list_all(client, "ActionPlan", "actionplans")
        )
        if not print_data({"items": plans}, output):
            print_lines(columns(list(map(_row, plans))) if plans else ["There are no ActionPlans."])
        return
    plan, audit = with_cluster(kubeconfig, context, lambda client: _fetch(client, name))
    if not print_data(plan or audit, output):
        if plan:
            print_lines(_described(plan))
        if audit:
            print_lines(_audited(audit))


@app.command()
def approve(name: Name, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Let a plan evict its pods."""
    tell(with_cluster(kubeconfig, context, lambda client: _decide(client, name, "Approved")))


@app.command()
def cancel(name: Name, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Stop a plan before its next eviction, and give back the nodes and cards that it took out of service."""
    tell(with_cluster(kubeconfig, context, lambda client: _decide(client, name, "Cancelled")))


@app.command()
def preview(
    goal: Annotated[str | None, typer.Argument(help="For a goal that needs no settings.")] = None,
    file: Annotated[Path | None, typer.Option("--filename", "-f", help="An Audit.")] = None,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Work out what an Audit would propose now. It changes nothing, and works without installing."""
    from kubeplace.api.audits import AuditSpec
    from kubeplace.api.schema import read_spec
    from kubeplace.cli.ledger import read_objects
    from kubeplace.cluster.auditing import run_audit

    if bool(goal) == bool(file):
        raise InputError("give either a goal, or an Audit with -f")
    given = read_objects([file]) if file else [{"kind": "Audit", "spec": {"goal": goal}}]
    audits = [item for item in given if isinstance(item, dict) and item.get("kind") == "Audit"]
    if len(audits) != 1:
        raise InputError(f"{file} must have one Audit, and has {len(audits)}")
    spec = read_spec(AuditSpec, audits[0].get("spec"), strict=True)
    metadata = audits[0].get("metadata")
    name = str(metadata.get("name")) if isinstance(metadata, dict) else ""
    # A plugin may print.
    with redirect_stdout(sys.stderr):
        result = with_cluster(
            kubeconfig, context, lambda client: run_audit(client, name, spec, scheduler_name, preview=True)
        )
    if not print_data(result, output):
        print_lines([*proposal_lines(result["plan"], []), *finding_lines(result["findings"])])
        if not result["installed"]:
            print_lines(["", _NOT_INSTALLED])


async def _fetch(client: "Client", name: str) -> tuple[Json | None, Json | None]:
    """Return the plan of that name and None, or else the latest plan of that Audit and the Audit."""
    from kubeplace.cluster.client import path

    kind, _, name = name.rpartition("/")
    if name and not kind.startswith("aud") and (plan := await client.get(path("actionplans", name))):
        return plan, None
    audit = await client.get(path("audits", name)) if name else None
    if not audit:
        raise InputError(f"no ActionPlan or Audit is named {quote(name)}")
    latest = audit.get("status", {}).get("plan")
    return await client.get(path("actionplans", latest)) if latest else None, audit


async def _decide(client: "Client", given: str, decision: str) -> str:
    """Return what was decided. All of an Audit's plans are cancelled: an old one may keep a node disabled."""
    from kubeplace.cluster.plans import decide, is_open_to
    from kubeplace.cluster.snapshot import list_all

    latest, audit = await _fetch(client, given)
    plans = [latest] if latest else []
    if audit and decision == "Cancelled":
        listed = await list_all(client, "ActionPlan", "actionplans")
        plans = [plan for plan in listed if plan["spec"].get("audit") == audit["metadata"]["name"]]
    plans = [plan for plan in plans if is_open_to(plan, decision)]
    if not plans:
        over = latest and f"the plan {latest['metadata']['name']} is over: {latest['status']['phase']}"
        raise InputError(over or f"the Audit {given} has no plan")
    for metadata in (plan["metadata"] for plan in plans):
        await decide(client, metadata["name"], metadata["uid"], decision)
    return f"actionplan {', '.join(plan['metadata']['name'] for plan in plans)} {decision.lower()}"


def _row(plan: Json) -> Json:
    spec, status = plan["spec"], plan.get("status", {})
    row = {"name": plan["metadata"]["name"], "goal": spec["goal"], "decision": spec["decision"]}
    return row | {"phase": status.get("phase", ""), "done": status.get("progress", "")}


def _described(plan: Json) -> Iterator[str]:
    row, status = _row(plan), plan.get("status", {})
    yield f"Plan {row['name']} to {row['goal']}: {row['phase'] or 'new'}. {status.get('message', '')}".strip()
    yield from proposal_lines(plan["spec"], status.get("moves", []))
    if row["decision"] == "Pending" and row["phase"] not in PHASES_OVER:
        yield from ("", f"To apply it: kubectl place plan approve {row['name']}")


def proposal_lines(spec: Json, states: list[Json]) -> Iterator[str]:
    rows = [
        {
            "batch": move["batch"],
            "action": move["action"],
            "pod": f"{move['namespace']}/{move['pod']['name']}",
            "from": f"{move.get('fromNode', '-')} {move.get('fromCards', '')}",
            "to": f"{move['to']['nodeName']} {move['to'].get('cards', '')}",
            **({"state": states[number]["state"]} if number < len(states) else {}),
            "reason": move["reason"],
        }
        for number, move in enumerate(spec.get("moves", ()))
    ]
    if spec.get("disable"):
        yield f"Out of service until the plan is cancelled: {', '.join(spec['disable'])}"
    yield from columns(rows) if rows else ["No pod moves."]
    figures = [
        {"indicator": one["name"], "before": f"{one['before']:g}", "after": f"{one['after']:g}"}
        for one in spec.get("indicators", ())
    ]
    if figures:
        yield from ("", *columns(figures))


def _audited(audit: Json) -> Iterator[str]:
    status = audit.get("status", {})
    said = next((condition["message"] for condition in status.get("conditions", ())), "It has not run yet")
    yield from ("", f"Audit {audit['metadata']['name']}: {said}", *finding_lines(status.get("findings", [])))


def finding_lines(findings: list[Json]) -> list[str]:
    rows = [
        {"finding": one["kind"], "subject": one["subject"], "message": one["message"]} for one in findings
    ]
    return ["", *columns(rows)] if rows else []
