"""A room and the claims that lie in it count once, in whatever order they come and go."""

import random

import pytest

from kubeplace.scheduling.cycle import schedule
from kubeplace.scheduling.outcomes import Paused
from kubeplace.scheduling.rooms import is_provided_for, take_room
from kubeplace.state.claims import Holding
from kubeplace.state.manifests import load
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod
from tests.manifests import GPU, MILLI, allocation, node, pod

CARD = "n.gpu-0", "PGPU"


def claim(name, milli, card="n.gpu-0", **spec):
    manifest = allocation(name, (card, "PGPU", f"{milli}m"), nodeName="n", **spec)
    return manifest | {"metadata": {"name": name, "uid": name}}


def room(name, milli, card="n.gpu-0", **terms):
    return claim(name, milli, card, consumer={"kind": "Reservation", "name": name}, heldFor=terms)


def mirror_of(*manifests, cards=1):
    mirror, problems = load([node("n", cards), *manifests])
    assert not problems
    return mirror


@pytest.mark.parametrize("seed", range(20))
def test_a_card_counts_the_larger_of_a_room_and_what_lies_in_it(seed):
    draw, mirror, present = random.Random(seed), mirror_of(), {}
    sizes = {name: draw.randrange(100, 900, 100) for name in ("room", "old", "new", "rival", "other")}
    makers = {
        "room": lambda: room("room", sizes["room"], after=["default/old"]),
        "new": lambda: claim("new", sizes["new"], takesOver="room"),
        "rival": lambda: claim("rival", sizes["rival"], takesOver="room"),
    }
    for _ in range(60):
        name = draw.choice(list(sizes))
        if present.pop(name, None):
            mirror.set_allocation(f"default/{name}", None)
        else:
            present[name] = sizes[name]
            mirror.set_allocation(
                f"default/{name}", makers[name]() if name in makers else claim(name, sizes[name])
            )
        inside = sum(present.get(name, 0) for name in ("old", "new", "rival"))
        assert mirror.ledger.used(CARD) == max(present.get("room", 0), inside) + present.get("other", 0)
        assert sum(holding.uses.get(CARD, 0) for _, holding in mirror.holdings()) == mirror.ledger.used(CARD)


def test_only_a_taker_gets_a_full_card_and_only_one():
    mirror = mirror_of(room("room", 1000))
    for name, spec, granted in (
        ("third", {}, False),
        ("a", {"takesOver": "room"}, True),
        ("b", {"takesOver": "room"}, False),
    ):
        mirror.set_allocation(f"default/{name}", claim(name, 1000, **spec))
        assert (mirror.claims[f"default/{name}"].conflict is None) == granted
        if not granted:
            mirror.set_allocation(f"default/{name}", None)


def test_two_rooms_cannot_succeed_one_claim():
    mirror = mirror_of(claim("old", 1000))
    for name in "ab":
        mirror.set_allocation(f"default/{name}", room(name, 1000, after=["default/old"]))
    assert mirror.claims["default/a"].conflict is None
    assert "Another Reservation has the room" in str(mirror.claims["default/b"].conflict)


def test_a_hold_leaves_the_room_counted_for_the_check_of_other_claims():
    mirror = mirror_of(room("room", 1000))
    mirror.hold("default/p", Holding("n", {CARD: 1000}, {}, "room"))
    assert mirror.ledger.used(CARD) == 1000
    mirror.set_allocation("default/third", claim("third", 100))
    assert mirror.claims["default/third"].conflict


def cards_taken(mirror, limits, **metadata):
    manifest = pod("p", limits)
    manifest["metadata"] |= {"uid": "p"} | metadata
    live = LivePod.of(read_pod(manifest))
    found = take_room(mirror, live, mirror.catalogue.case(live.namespace, "p", live.needs))
    return found and found.holding.cards


WEB = {"labels": {"app": "web"}}
OWNED = {"ownerReferences": [{"uid": "rs", "controller": True}]}
SELECTOR = {"selector": {"matchLabels": {"app": "web"}}}


@pytest.mark.parametrize(
    ("terms", "metadata", "matches"),
    [
        ({}, WEB, False),
        ({"selector": {}}, {}, True),
        (SELECTOR, WEB, True),
        (SELECTOR, {}, False),
        (SELECTOR, WEB | {"namespace": "other"}, False),
        ({"ownerUid": "rs"}, OWNED, True),
        ({"ownerUid": "p"}, {}, True),
        ({"ownerUid": "rs"}, {"ownerReferences": [{"uid": "rs"}]}, False),
        (SELECTOR | {"ownerUid": "rs"}, OWNED, False),
    ],
)
def test_who_matches(terms, metadata, matches):
    mirror = mirror_of(room("room", 1000, "n.gpu-2", **terms), cards=4)
    assert cards_taken(mirror, {GPU: 1}, **metadata) == (["n.gpu-2"] if matches else None)


def test_a_pod_of_another_size():
    mirror = mirror_of(room("room", 1000, "n.gpu-2", selector={}), claim("x", 500), cards=4)
    assert cards_taken(mirror, {MILLI: 300}) == ["n.gpu-2"]
    assert cards_taken(mirror, {GPU: 3}) == ["n.gpu-1", "n.gpu-2", "n.gpu-3"]
    assert cards_taken(mirror, {GPU: 4}) is None
    assert cards_taken(mirror, {"cpu": 1}) is None


def test_a_room_is_of_use_only_once_its_predecessor_has_gone():
    mirror = mirror_of(claim("old", 1000), room("room", 1000, selector={}, after=["default/old"]))
    assert cards_taken(mirror, {GPU: 1}) is None
    mirror.set_allocation("default/old", None)
    assert cards_taken(mirror, {GPU: 1}) == ["n.gpu-0"]


def test_a_paused_room_holds_its_pods_back():
    mirror = mirror_of(room("room", 100, selector={}, paused=True))
    outcome = schedule(mirror, LivePod.of(read_pod(pod("p", {MILLI: 100}))), mirror.ledger.index.rows(["n"]))
    assert outcome.barrier == Paused("Reservation room is paused, and holds this pod back")


@pytest.mark.parametrize(
    ("rooms", "cards", "size", "provided"),
    [(2, 1, "2", True), (1, 1, "2", False), (2, 3, "2", False), (2, 1, None, False)],
)
def test_a_gang_starts_in_a_reservation_only_if_it_all_fits(rooms, cards, size, provided):
    label = {"kubeplace.io/gang" if size else "scheduling.x-k8s.io/pod-group": "g"}
    members = [
        pod(name, {GPU: cards}, labels=label, annotations={"kubeplace.io/gang-size": size} if size else {})
        for name in "pq"
    ]
    for member in members:
        member["metadata"]["uid"] = member["metadata"]["name"]
    held = (room(f"r{card}", 1000, f"n.gpu-{card}", selector={}) for card in range(rooms))
    mirror = mirror_of(*held, *members, cards=2)
    live = mirror.pods["default/p"]
    assert is_provided_for(mirror, live, live.standing.gang) == provided
