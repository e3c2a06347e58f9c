"""Every candidate for a request, as Placement lists them: a stream, anchor by anchor."""

from collections.abc import Hashable, Iterator, Sequence

from kubeplace.placement.errors import InputError
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.parts import parts_of
from kubeplace.placement.plan import Candidate, Plan
from kubeplace.placement.rejections import TooComplex
from kubeplace.placement.requests import Request
from kubeplace.placement.search import Search, SearchLimitError
from kubeplace.placement.trees import Lender, Tree


def useful_lenders(ledger: Ledger, request: Request) -> list[Lender]:
    """The sharing providers that could serve some group of the request."""
    lenders = ledger.lenders()
    if not lenders or not all(group.asks for group in request.groups):
        return lenders
    classes = {ask.resource_class for group in request.groups for ask in group.asks}
    return [lender for lender in lenders if any(name in classes for name, _ in lender.inventories)]


def candidates(ledger: Ledger, request: Request) -> Iterator[Candidate]:
    parts, lenders = parts_of(request), useful_lenders(ledger, request)
    roots = {group.in_tree: ledger.forest.root_of(group.in_tree) for group in request.groups if group.in_tree}
    sharing = {lender.name for lender in lenders}
    plans: dict[Hashable, Plan] = {}
    seen: set[Hashable] = set()
    for tree in ledger.trees():
        layout = tree.state.layout
        key = layout, tree.root if tree.root in roots.values() else None
        if key not in plans:
            linked = [lender for lender in lenders if lender.lends_to(layout)]
            in_trees = {name: _members(root, tree, linked) for name, root in roots.items()}
            plans[key] = Plan(request, parts, layout, linked, in_trees)
        plan = plans[key]
        try:
            for choice in Search(plan, tree.state, plan.lent(ledger.used)).every():
                candidate = plan.candidate(choice, tree)
                # Only a candidate made of sharing providers alone can turn up under a second anchor.
                if all(sharing.issuperset(names) for names in candidate.mappings.values()):
                    identity = frozenset(candidate.uses.items()), frozenset(candidate.mappings.items())
                    if identity in seen:
                        continue
                    seen.add(identity)
                yield candidate
        except SearchLimitError:
            raise InputError(f"{TooComplex(len(request.groups))} on {tree.root}") from None


def _members(root: str | None, tree: Tree, lenders: Sequence[Lender]) -> frozenset[int]:
    roots = [tree.root] * len(tree.names) + [lender.lineage[-1] for lender in lenders]
    return frozenset(provider for provider, its_root in enumerate(roots) if its_root == root)
