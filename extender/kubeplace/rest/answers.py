"""The body of /allocation_candidates, put together from pieces of JSON that are kept tree by tree.

A `Tree` never changes: the ledger replaces it. So a piece holds for as long as the ledger has the very tree
that it was made from, and nothing has to be told of a claim.
"""

from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from itertools import islice
from typing import NamedTuple

from kubeplace.placement.candidates import Listing, overlaps
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.plan import Plan
from kubeplace.placement.requests import Request
from kubeplace.placement.trees import State, Tree
from kubeplace.rest import templates

MAX_KEPT_QUERIES = 32
MAX_KEPT_BYTES = 64 * 2**20
# What a piece weighs beside its text, with the tree that it may be the last to hold.
_PIECE_BYTES = 1000


class _Piece(NamedTuple):
    """An anchor's candidates, how many they are, and the roots of the providers that they name."""

    tree: Tree
    text: bytes
    members: int
    roots: frozenset[str]


class _Kept(NamedTuple):
    pieces: dict[str, _Piece]
    size: int


class Answers:
    """Whoever removes or changes one of `uuids` must call `forget`."""

    def __init__(self, uuids: Mapping[str, str]) -> None:
        self._uuids = uuids
        self._summaries: dict[str, tuple[Tree, bytes]] = {}
        self._kept: dict[Hashable, _Kept] = {}

    @property
    def kept_bytes(self) -> int:
        return sum(kept.size for kept in self._kept.values())

    def forget(self) -> None:
        self._summaries.clear()
        self._kept.clear()

    def encode(self, ledger: Ledger, request: Request, limit: int) -> list[bytes]:
        trees = ledger.trees()
        pieces = self._candidates(Listing(ledger, request), trees, limit)
        roots = frozenset[str]().union(*(piece.roots for piece in pieces))
        return [
            b'{"allocation_requests":[',
            *_with_commas([piece.text for piece in pieces]),
            b'],"provider_summaries":{',
            *_with_commas(list(self._summarise([tree for tree in trees if tree.names[0] in roots]))),
            b"}}",
        ]

    def _candidates(self, listing: Listing, trees: list[Tree], limit: int) -> list[_Piece]:
        key = listing.premises, limit
        former, _ = self._kept.pop(key, _Kept({}, 0))
        made: dict[tuple[Plan, State], templates.Requests] = {}
        # Many states leave the same choices.
        template_of = cache(templates.requests)
        kept, found, left = {}, [], limit
        for tree in trees:
            root = tree.names[0]
            piece = former.get(root)
            if piece and piece.tree is tree and piece.members <= left:
                kept[root] = piece
            else:
                plan = listing.plan(tree)
                template, reusable = made.get((plan, tree.state)), not overlaps(plan)
                if not (reusable and template and template.members <= left):
                    template = template_of(plan, tuple(islice(listing.choices(tree), left)))
                    made[plan, tree.state] = template
                piece = self._piece(template, plan, tree)
                # One that reaches the limit may have been cut short.
                if reusable and piece.members < left:
                    kept[root] = piece
            if piece.members:
                found.append(piece)
                if not (left := left - piece.members):
                    break
        self._keep(key, kept)
        return found

    def _piece(self, template: templates.Requests, plan: Plan, tree: Tree) -> _Piece:
        if not template.members:
            return _Piece(tree, b"", 0, frozenset())
        names = [*tree.names, *(lender.name for lender in plan.lenders)]
        roots = [tree.root] * len(tree.names) + [lender.lineage[-1] for lender in plan.lenders]
        text = templates.fill(template.text, [self._uuids[name] for name in names])
        return _Piece(tree, text, template.members, frozenset(roots[i] for i in template.providers))

    def _keep(self, key: Hashable, pieces: dict[str, _Piece]) -> None:
        size = sum(len(piece.text) for piece in pieces.values()) + _PIECE_BYTES * len(pieces)
        if size <= MAX_KEPT_BYTES:
            self._kept[key] = _Kept(pieces, size)
        while len(self._kept) > MAX_KEPT_QUERIES or self.kept_bytes > MAX_KEPT_BYTES:
            del self._kept[next(iter(self._kept))]

    def _summarise(self, trees: list[Tree]) -> Iterator[bytes]:
        template_of = cache(templates.summaries)
        for tree in trees:
            source, text = self._summaries.get(tree.names[0], (None, b""))
            if source is not tree:
                text = templates.fill(template_of(tree.state), [self._uuids[name] for name in tree.names])
                self._summaries[tree.root] = tree, text
            yield text


def _with_commas(texts: list[bytes]) -> list[bytes]:
    spaced = [b","] * (2 * len(texts) - 1)
    spaced[::2] = texts
    return spaced
