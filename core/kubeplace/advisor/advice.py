"""The smallest changes that would let a waiting pod fit. The core has said yes to each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from kubeplace.advisor import edits
from kubeplace.advisor.answers import Advice
from kubeplace.advisor.claim_edits import claim_advice
from kubeplace.advisor.claim_users import users_of_claims
from kubeplace.advisor.drivers import nodes_with_a_driver
from kubeplace.advisor.held_room import workload_key
from kubeplace.advisor.slips import respellings
from kubeplace.advisor.wording import some
from kubeplace.api.names import ANOTHER_TENANT, DEVICES, Json
from kubeplace.placement.amounts import Exact, format_amount
from kubeplace.placement.measure import cards_held
from kubeplace.placement.names import DISABLED, MANAGED, UNDELIVERABLE
from kubeplace.placement.rejections import WrongUnits
from kubeplace.scheduling.backfill import in_the_way
from kubeplace.scheduling.minimiser import minimal_victims, pool_users
from kubeplace.scheduling.node_filters import CORDONED, required_terms
from kubeplace.scheduling.snapshot import UNKNOWN_NODE, Snapshot, Trial, is_movable, key_of, name_of

_MOST = 6
_MOST_PAIRS = 2
_FIRST_CHANGES_TRIED = 4
_NODES_TRIED = 20
# The pods to wait for are sought on so many nodes, the emptiest first.
_NODES_WAITED_FOR = 200


def advise(world: Snapshot, pod: Json, trial: Trial) -> list[Advice]:
    """Return a few ways for the pod to fit: changes to it first, then waiting, then changes to a node."""
    rejections = trial.rejections()
    curable = [at for why, at in rejections if why.curable]
    curable += [at for rule, at in trial.removed if rule.curable]
    refused = np.concatenate([np.zeros(0, np.intp), *(at for _, at in rejections)]).tolist()
    changes = _changes(world, pod, trial)
    found = list(islice(chain(claim_advice(world, pod), checked(world, changes)), _MOST - 2))
    if trial.case and curable:
        found += _wait(world, pod, trial, np.concatenate(curable).tolist())
    found += _actions(world, pod, refused)
    found = found or list(islice(checked(world, _pairs(world, pod, trial)), _MOST_PAIRS))
    return found[:_MOST] or list(checked(world, edits.sacrifices(pod, world)))[:_MOST]


def _changes(world: Snapshot, pod: Json, trial: Trial) -> list[edits.Edit]:
    odd = [why for why, _ in trial.rejections() if isinstance(why, WrongUnits)]
    return [*respellings(pod), *_amounts(world, pod, odd), *edits.relaxations(pod, world)]


def _pairs(world: Snapshot, pod: Json, trial: Trial) -> Iterator[edits.Edit]:
    """Yield the pod with two changes. The first is one after which the nodes refuse it for other reasons."""
    reasons, spent = _reasons(trial), set[str]()
    # Under another name a card no longer says what memory it needs, so a second change could lose that.
    for first, changed in (*respellings(pod), *edits.relaxations(pod, world, other_names=False)):
        if len(spent) == _FIRST_CHANGES_TRIED:
            return
        further = world.trial(changed)
        if further.case and _reasons(further) != reasons:
            spent.add(first)
            for second, twice in _changes(world, changed, further):
                if second not in spent:
                    yield f"{first}, and {second}", twice


def _reasons(trial: Trial) -> set[tuple[object, int]]:
    by_rules = ((rule, len(at)) for rule, at in trial.removed)
    return {*by_rules, *((type(why), len(at)) for why, at in trial.rejections())}


def _home(trial: Trial) -> str | None:
    return trial.placed.node if trial.placed else None


def checked(world: Snapshot, changes: Iterable[edits.Edit]) -> Iterator[Advice]:
    for text, changed in changes:
        if node := _home(world.trial(changed)):
            metadata = {
                k: v
                for k, v in changed["metadata"].items()
                if k in ("name", "namespace", "labels", "annotations")
            }
            yield {
                "text": text,
                "node": node,
                "pod": {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": changed["spec"]},
            }


def _amounts(world: Snapshot, pod: Json, odd: list[WrongUnits]) -> Iterator[edits.Edit]:
    """Yield the pod with each amount cut to the most that fits, the smallest cut first."""
    cuts = []
    for knob in edits.knobs(pod, world):
        low = knob.most_that(lambda changed: len(world.trial(changed).passed))
        if low:
            cuts.append((1 - low / knob.steps, knob.at(low)))
        for why in odd:
            if knob.name.endswith(f":{why.resource_class}"):
                rules = why.inventory
                below = min(why.wanted, rules.max_unit) // rules.step_size * rules.step_size
                text = format_amount(max(below, -(-rules.min_unit // rules.step_size) * rules.step_size))
                if not low or knob.spelled(low) != text:
                    change = 1 - below / why.wanted
                    cuts.append(
                        (change, (f"ask for {knob.name} {text} instead of {knob.text}", knob.turned(text)))
                    )
    yield from (edit for _, edit in sorted(cuts, key=lambda cut: cut[0]))


def _wait(world: Snapshot, pod: Json, trial: Trial, positions: list[int]) -> list[Advice]:
    """Return the advice to wait for the fewest pods found whose end would free a node, if there are any."""
    mirror = world.mirror
    assert trial.case
    elsewhere = {*pool_users(mirror, trial.case), *mirror.hosts.members.get(trial.case.pod.group, ())}
    # It is of no use to wait for the end of a room that is held for this very pod.
    own = {key_of(pod), *(room.key for room in mirror.rooms.held_for(world.live(pod)))}
    # What a pod leaves in room that the queue holds for another goes to that one.
    holder = workload_key(mirror, world.live(pod))
    for name, rooms in mirror.rooms.held().items():
        own.update(room.key for room in rooms)
        if name != holder:
            own.update(claim.key for claim in in_the_way(mirror, rooms))
    users, claims_on = users_of_claims(world), defaultdict[str | None, list[str]](list)
    for key, holding in mirror.resource_claims.unrecorded.items():
        claims_on[holding.node].append(key)
    own.update(key for key, pods in users.items() if not all(_ends(world, one) for one in pods))
    own.update(claim.key for _, claim in mirror.resource_claims.of(world.live(pod)) if claim)
    best: tuple[list[str], int] | None = None
    for position in sorted(positions, key=lambda at: (len(mirror.keys_on(world.names[at])), at))[
        :_NODES_WAITED_FOR
    ]:
        node = world.names[position]
        others = {*mirror.keys_on(node), *claims_on[node], *claims_on[None], *elsewhere} - own
        needed = _needed(world, pod, position, [key for key in sorted(others) if _ends(world, key)])
        # A ResourceClaim is freed when the last of its pods ends.
        needed = list({one for key in needed or () for one in users.get(key) or [key]})
        if needed and (best is None or len(needed) < len(best[0])):
            best = needed, position
        if best and len(best[0]) == 1:
            break
    if not best:
        return []
    names = sorted(_name(world, key) for key in best[0] if world.sees(key))
    names += [ANOTHER_TENANT] * (len(best[0]) - len(names))
    text = f"wait for {some(names, len(names))} to end"
    return [{"text": text, "node": world.names[best[1]], "waitFor": names}]


def _name(world: Snapshot, key: str) -> str:
    if key in world.pods:
        return name_of(world.pods[key])
    claim = world.mirror.resource_claims.by_key.get(key)
    return f"resourceclaim/{claim.namespace}/{claim.name}" if claim else f"allocation/{key}"


def _ends(world: Snapshot, key: str) -> bool:
    return key not in world.pods or is_movable(world.pods[key])


def _needed(world: Snapshot, pod: Json, position: int, keys: list[str]) -> list[str] | None:
    """Return those of these pods that must end for the pod to fit this node. Small ones are spared first."""
    units = [[key] for key in sorted(keys, key=lambda key: _size(world, key))]
    anchored = bool(required_terms(pod, "podAffinity"))
    with world.what_if() as trial:
        return minimal_victims(
            trial, units, lambda _: world.trial(pod, only=position).placed, anchored=anchored
        )


def _size(world: Snapshot, key: str) -> tuple[Exact, int]:
    claim = world.mirror.claims.get(key)
    holding = claim.holding if claim else world.mirror.seat_of(key)
    holding = holding or world.mirror.resource_claims.unrecorded.get(key)
    uses = holding.uses if holding else {}
    return cards_held(world.mirror.ledger.forest, uses), sum(uses.values())


def _actions(world: Snapshot, pod: Json, refused: list[int]) -> Iterator[Advice]:
    """Yield what an administrator could do to one node so that the pod fits there."""
    for rule, action, text in (
        (CORDONED, "uncordon", "uncordon {}"),
        (
            UNKNOWN_NODE,
            "startOperator",
            "get the kubeplace operator running, so that it makes providers for {}",
        ),
    ):
        if node := _home(world.trial(pod, waive=[rule])):
            yield {"text": text.format(node), "node": node, "action": action}
    ledger, driven = world.mirror.ledger, nodes_with_a_driver(world)
    for action, adds, removes, text in (
        ("manage", {MANAGED}, set[str](), f"hand {{}}'s cards to kubeplace ({DEVICES}=managed)"),
        ("mendAgent", set(), {UNDELIVERABLE}, "mend the agent on {0}: `kubectl describe rp {0}` says how"),
        ("enable", set(), {DISABLED}, "enable {} again"),
    ):
        roots = (
            (at, ledger.forest.providers.get(ledger.forest.root_of_node(world.names[at]) or ""))
            for at in refused
            if not (action == "manage" and world.names[at] in driven)
        )
        changed = [(at, r) for at, r in roots if r and (r.traits | adds) - removes != r.traits]
        for position, root in changed[:_NODES_TRIED]:
            with world.what_if() as trial:
                trial.set_provider(root.name, replace(root, traits=(root.traits | adds) - removes))
                node = _home(world.trial(pod, only=position))
            if node:
                yield {"text": text.format(node), "node": node, "action": action}
                break


def for_a_gang(advice: list[Advice]) -> list[Advice]:
    """Return it without the pods to wait for, whose end would make room for one member only."""
    return [one for one in advice if "waitFor" not in one]
