"""`kubeplace tree` and `kubeplace candidates`: reading the ledger of a cluster or of a file."""

import json
from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubeplace.cli.options import (
    AllNamespaces,
    Context,
    Form,
    Format,
    Kubeconfig,
    Output,
    Report,
    with_cluster,
)
from kubeplace.cli.output import BAD_INPUT, NO, complain_of, console, print_data, printable, tell
from kubeplace.placement.amounts import to_json
from kubeplace.placement.errors import InputError, quote

if TYPE_CHECKING:
    from kubeplace.cluster.client import Client
    from kubeplace.placement.plan import Candidate
    from kubeplace.state.mirror import Mirror

MAX_CANDIDATES = 100_000

Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--filename", "-f", help="Read manifests (YAML or JSON; - is standard input), not the cluster."
    ),
]


def tree(
    roots: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="Default: all.")] = None,
    selector: Annotated[str, typer.Option("--selector", "-l", help="Only the nodes with these labels.")] = "",
    namespace: Annotated[str | None, typer.Option("--namespace", "-n", help="Name only its pods.")] = None,
    all_namespaces: AllNamespaces = False,
    files: Files = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show hosts and their cards, how full they are, and who holds them."""
    from kubeplace.api.selectors import parse_selector, selects
    from kubeplace.cli.tree import describe, draw

    wanted = parse_selector(selector)
    mirror, problems = _read(files, kubeconfig, context, with_labels=bool(selector))
    forest = mirror.ledger.forest
    names = [forest.root_of_node(name) or name for name in roots or ()]
    if unknown := [name for name in names if name not in forest.providers]:
        raise InputError(f"no node or provider is named {quote(unknown[0])}")
    names = names or [found.root for found in mirror.ledger.trees()]
    labelled = ((name, mirror.hosts.labels.get(forest.providers[name].node_name or "", {})) for name in names)
    shown = [name for name, labels in labelled if selects(wanted, labels)]
    described = describe(mirror, shown, None if all_namespaces else namespace)
    if print_data({"providers": described, "problems": problems}, output):
        pass
    elif described:
        console().print(draw(described, wide=output is Form.WIDE))
    else:
        tell("There are no providers.")
    complain_of(problems)
    if problems:
        raise typer.Exit(BAD_INPUT if files else NO)


def candidates(
    query: Annotated[
        str, typer.Argument(help="Such as 'resources=VCPU:4&resources_gpu=PGPU:500m&limit=10'.")
    ],
    files: Files = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List the ways in which a Placement query can be served. Exits 1 if there is none."""
    from kubeplace.placement.candidates import candidates as find
    from kubeplace.placement.query import parse_query

    parsed = parse_query(query)
    mirror, problems = _read(files, kubeconfig, context)
    complain_of(problems)
    stream, count = find(mirror.ledger, parsed.request), 0
    as_json = output is Format.JSON
    if as_json:
        print('{"allocation_requests": [', end="")
    try:
        for count, candidate in enumerate(islice(stream, parsed.limit or MAX_CANDIDATES), start=1):
            if as_json:
                request = json.dumps(allocation_request(candidate))
                print("," if count > 1 else "", "\n  ", request, sep="", end="")
            else:
                print(printable(_line(candidate)))
    finally:
        if as_json:
            print("\n]}" if count else "]}")
    if not parsed.limit and next(stream, None):
        tell(f"There are more than these {MAX_CANDIDATES:,}; a higher limit= in the query lists them.")
    if not count and not as_json:
        tell("No candidates.")
    if files and problems:
        raise typer.Exit(BAD_INPUT)
    raise typer.Exit(0 if count else NO)


def allocation_request(candidate: "Candidate") -> dict[str, Any]:
    allocations: defaultdict[str, dict[str, int | str]] = defaultdict(dict)
    for (provider, resource_class), amount in candidate.uses.items():
        allocations[provider][resource_class] = to_json(amount)
    return {
        "allocations": {provider: {"resources": resources} for provider, resources in allocations.items()},
        "mappings": {suffix: list(providers) for suffix, providers in candidate.mappings.items()},
    }


def _line(candidate: "Candidate") -> str:
    from kubeplace.placement.words import amount_of

    taken = defaultdict[str, list[str]](list)
    for (provider, resource_class), amount in candidate.uses.items():
        taken[provider].append(amount_of(resource_class, amount))
    uses = [f"{provider} ({', '.join(amounts)})" for provider, amounts in taken.items()]
    mappings = [f"{suffix}={names[0]}" for suffix, names in candidate.mappings.items() if suffix]
    return "  ".join(uses + mappings)


def _read(
    files: list[Path] | None, kubeconfig: Path | None, context: str | None, *, with_labels: bool = False
) -> tuple["Mirror", list[str]]:
    from kubeplace.state.manifests import faults, load

    if files:
        return load(read_objects(files))
    mirror = with_cluster(kubeconfig, context, lambda client: _listed(client, with_labels=with_labels))
    return mirror, list(faults(mirror))


async def _listed(client: "Client", *, with_labels: bool) -> "Mirror":
    """Return the ledger, with DRA's devices and claims if the cluster has them and they may be listed."""
    from kubeplace.cluster.cache import Cache
    from kubeplace.cluster.client import ClusterError
    from kubeplace.cluster.snapshot import list_all
    from kubeplace.state.manifests import dra_setters

    mirror = await Cache(client, policies=with_labels).snapshot()
    for kind in ("ResourceSlice", "ResourceClaim"):
        try:
            items = await list_all(client, kind, f"{kind.lower()}s")
        except ClusterError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            break
        for item in items:
            key = "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))
            with suppress(InputError):
                dra_setters(mirror)[kind](key, item)
    return mirror


def read_objects(files: list[Path]) -> list[Any]:
    from kubeplace.files import parse_file
    from kubeplace.state.manifests import parse_manifests

    parsed = [(file, parse_file(file, parse_manifests)) for file in files]
    objects = [item for _, items in parsed for item in items]
    if not objects:
        raise InputError(f"no manifests in {', '.join(map(str, files))}")
    for file, items in parsed:
        if not items:
            tell(f"There are no manifests in {file}.")
    return objects
