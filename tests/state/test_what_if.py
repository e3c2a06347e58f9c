"""Whatever is supposed in a what-if, nobody hears of it and nothing is left of it."""

import random
from dataclasses import replace

import pytest

from kubeplace.placement.names import DISABLED
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.claims import guess_key
from tests.manifests import GPU, MILLI, node, pod, resource, room
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import SPOT

KEYS = [f"default/{name}" for name in ("x", "spot", "foreign", "room", "p", "q")]


def snapshot():
    foreign = pod("foreign", {GPU: 1}, nodeName="b")
    quota = resource("PlacementQuota", "team", namespaces=["default"])
    nodes = [node(name, 3, resources={"pods": "2"}) for name in "ab"]
    pods = [*running("x", "a", 0), *running("spot", "b", 1, milli=500, annotations=SPOT), foreign]
    return Snapshot([*nodes, *pods, quota, room("room", "a", 1, selector={})])


def picture(world):
    mirror, quotas = world.mirror, world.mirror.hosts.quotas
    team = quotas.tenant("default")
    return (
        [tree.state for tree in mirror.ledger.trees()],
        [(mirror.ledger.uses_of(key), mirror.ledger.uses_of(guess_key(key))) for key in KEYS],
        [mirror.hosts.occupant(key) for key in KEYS],
        (quotas.used(team, ("PGPU", "")), quotas.rank("default"), [quotas.items_of(key) for key in KEYS]),
        [(rule, refused.tolist()) for rule, refused in world.rules.refusals(pod())],
        [one.key for one in mirror.rooms.unused()],
    )


def change(draw, world, trial):
    key, choice = draw.choice(KEYS), draw.randrange(5)
    if choice == 0:
        trial.remove(key)
    elif choice == 1:
        trial.remove(key)
        trial.put_back(key)
    elif choice == 2:
        trial.uncharge(key)
    elif choice == 3:
        card = world.mirror.ledger.forest.providers[f"{draw.choice('ab')}.gpu-{draw.randrange(3)}"]
        trial.set_provider(card.name, replace(card, traits=card.traits ^ {DISABLED}))
    else:
        manifest = waiting(draw.choice("pq"), {MILLI: draw.choice([300, 1000])})
        placed = world.trial(manifest).placed
        if placed:
            trial.place(placed.key, placed.holding, placed.case.pod, manifest)


@pytest.mark.parametrize("seed", range(40))
def test_every_rollback_restores_the_state_at_its_mark_and_wakes_nobody(seed):
    draw, world, heard = random.Random(seed), snapshot(), []
    mirror = world.mirror
    before, reliefs = picture(world), (mirror.ledger.relief, mirror.hosts.relief)
    mirror.watchers.append(heard.append)
    mirror.ledger.watchers.append(heard.append)
    with world.what_if() as trial:
        marks = []
        for _ in range(15):
            if marks and draw.random() < 0.25:
                mark, then = marks.pop()
                trial.rollback(mark)
                assert picture(world) == then
            marks.append((trial.mark(), picture(world)))
            change(draw, world, trial)
    assert picture(world) == before
    assert (heard, (mirror.ledger.relief, mirror.hosts.relief)) == ([], reliefs)


def test_a_real_change_that_came_just_before_is_still_told():
    world, heard = snapshot(), []
    ledger = world.mirror.ledger
    ledger.watchers.append(heard.append)
    ledger.set_provider("a.gpu-2", None)
    with ledger.what_if():
        ledger.settle()
    assert "a.gpu-2" in heard


def test_an_error_inside_undoes_it_all():
    world = snapshot()
    before = picture(world)
    with pytest.raises(KeyError), world.what_if() as trial:  # noqa: PT012
        trial.remove("default/x")
        trial.put_back("default/never-removed")
    assert picture(world) == before
