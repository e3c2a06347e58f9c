"""Finds the members of a workload that could swap places, so that a search need not try them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubeplace.placement.amounts import ONE
from kubeplace.placement.names import CARD_CLASSES, PGPU
from kubeplace.scheduling.members import Member, NodePool
from kubeplace.scheduling.node_filters import labels_of, required_terms
from kubeplace.scheduling.node_filters.footprints import footprint_of
from kubeplace.scheduling.node_filters.topology_spread import hard_constraints


@dataclass(frozen=True, eq=False)
class Kind:
    """Members that ask for the same, pass the same nodes, and have the same rules about other pods."""

    example: Member
    # A member may fit only after another is placed, by a pod affinity or a spread constraint.
    depends_on_order: bool
    # Which node one of them takes can decide whether another pod fits elsewhere.
    reaches_out: bool
    # Which cards one of them takes can decide how many more fit its node.
    shares_cards: bool
    # Placing each where it fits best places as many as any other way would.
    is_greedy: bool


def kinds_of(pool: NodePool, members: Sequence[Member]) -> dict[str, Kind]:
    """Return each member's kind, by its key."""
    rules = [_Rules(member) for member in members]
    # A pod's other labels, such as its rank, matter only to running pods, and the masks show how.
    all_rules = "".join({one.text for one in rules})
    kinds: dict[tuple[object, ...], Kind] = {}
    found = {}
    for member, own in zip(members, rules, strict=True):
        case, footprint = member.case, footprint_of(member.manifest)
        likeness: tuple[object, ...] = (
            (member.pod.namespace, case.shape, case.policy, case.pod.hints, case.pod.kinds),
            (own.text, repr((footprint.ports, footprint.resources, len(footprint.claims)))),
            frozenset(item for item in labels_of(member.manifest).items() if repr(item[0]) in all_rules),
            *(mask.tobytes() for mask in pool.open_to(member, pool.everywhere)),
        )
        if likeness not in kinds:
            kinds[likeness] = _kind(member, own)
        found[member.pod.key] = kinds[likeness]
    return found


class _Rules:
    def __init__(self, member: Member) -> None:
        self.affinity = required_terms(member.manifest, "podAffinity")
        self.anti_affinity = required_terms(member.manifest, "podAntiAffinity")
        self.spread = hard_constraints(member.manifest)
        self.text = repr((self.affinity, self.anti_affinity, self.spread))


def _kind(member: Member, rules: _Rules) -> Kind:
    groups = member.case.shape.request.groups
    on_cards = [group for group in groups if any(ask.resource_class in CARD_CLASSES for ask in group.asks)]
    shares = any(
        not any(ask.resource_class == PGPU and ask.amount >= ONE for ask in group.asks) for group in on_cards
    )
    depends_on_order, in_group = bool(rules.affinity or rules.spread), bool(member.case.pod.group)
    return Kind(
        member,
        depends_on_order,
        reaches_out=depends_on_order or in_group or bool(rules.anti_affinity),
        shares_cards=shares,
        is_greedy=not (
            depends_on_order or in_group or len(rules.anti_affinity) > 1 or (shares and len(on_cards) > 1)
        ),
    )
