import json
import random
import time

import pytest

from kubeplace.placement.errors import InputError
from tests.fuzz.mutations import mutate, stretch
from tests.fuzz.targets import TARGETS, Target


def damaged(target, seed, count):
    rng, inputs = random.Random(seed), target.inputs()
    for _ in range(count):
        data = rng.choice(inputs)
        for _ in range(rng.choice([1, 1, 2, 3])):
            data = mutate(data, rng)
        yield data


def check_all(target, inputs):
    for data in inputs:
        try:
            target.check(data)
        except Exception as error:
            error.add_note(f"the input starts with {data[:2000]!r}")
            raise


@pytest.mark.parametrize("name", TARGETS)
def test_a_seed_is_valid(name):
    for data in TARGETS[name].inputs():
        TARGETS[name].read(data)


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_input_gives_a_value_or_an_input_error(name):
    check_all(TARGETS[name], damaged(TARGETS[name], name, 600))


@pytest.mark.parametrize("name", TARGETS)
def test_a_long_input_takes_little_time(name):
    rng, inputs = random.Random(name), TARGETS[name].inputs()
    check_all(TARGETS[name], (stretch(rng.choice(inputs), rng) for _ in range(20)))


def node(resources, labels):
    return json.dumps({"metadata": {"labels": labels}, "status": {"capacity": resources}})


def numbered(pattern, value, count):
    return {pattern.format(number): value for number in range(count)}


ONCE_SLOW = {
    "blanks before a unit": ("metric-values", "a=1" + " " * 20_000 + "?"),
    "blanks before a key": ("selector", " " * 20_000 + "?"),
    "blanks before a value": ("selector", "a=" + " " * 20_000 + "?"),
    "partitions": ("node", node(numbered("amd.com/cpx_nps{}", "1024", 500), {})),
    "labels for each partition": (
        "node",
        node(numbered("amd.com/cpx_nps{}", "1", 500), numbered("label-{}", "", 5000)),
    ),
    "profiles without a match": (
        "node",
        node(numbered("nvidia.com/mig-a{}", "1", 500), numbered("nvidia.com/mig-b{}.count", "0", 2000)),
    ),
}


@pytest.mark.parametrize("case", ONCE_SLOW)
def test_an_input_that_invites_quadratic_work_takes_little_time(case):
    name, text = ONCE_SLOW[case]
    TARGETS[name].check(text.encode())


def test_a_parser_that_lets_another_exception_out_fails():
    def read(data):
        if not data.startswith(b"a="):
            raise InputError("it must start with a=")
        return int(data[2:])

    target = Target(read, ["a=1"])
    with pytest.raises(ValueError, match="invalid literal"):
        check_all(target, damaged(target, 0, 100))


def test_a_parser_that_takes_too_long_fails(monkeypatch):
    monkeypatch.setattr(time, "thread_time", iter([0, 2]).__next__)
    with pytest.raises(AssertionError, match="took 2"):
        Target(len, []).check(b"")
