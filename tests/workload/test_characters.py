import random
import sys
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeplace.placement.errors import InputError
from kubeplace.policy.characters import PerformanceUnit, Unknown
from kubeplace.workload.characters import forms, stated
from kubeplace.workload.characters.forms import read_character
from kubeplace.workload.characters.units import read_values

CPU_BOUND = "cpu_bound: (vcpus = 2 Cores OR cpu_util > 90)"
TOSCA = """
watcher:
  derived_from: tosca.nodes.Root
  description: '{vcpus} or {cpu_util}'
  properties:
    vcpus:    {required: true, weight: -20, type: integer, constraints: [{equal: 2}]}
    cpu_util: {required: true, weight: 19, type: integer, constraints: [{greater_than: 90}]}
"""
ALL_OF = TOSCA.replace("  description: '{vcpus} or {cpu_util}'\n", "")


def evaluate(text, values):
    return read_character(text).condition.evaluate(read_values(values.split()))


@pytest.mark.parametrize(
    ("text", "values", "result"),
    [
        (CPU_BOUND, "vcpus=2 cpu_util=89", True),
        (CPU_BOUND, "vcpus=4 cpu_util=90", False),
        (
            "big_data = (memory.usage > 2000 MB AND disk.device.iops < 1500 counts/s)",
            "memory.usage=2001 disk.device.iops=1499",
            True,
        ),
        ("memory.usage > 2 GB", "memory.usage=2048", False),
        ("memory.usage >= 2GB", "memory.usage=2Gi", True),
        ("memory = 0.1 GB", "memory=102.4", True),
        ("vcpus = 1 or vcpus = 2 and cpu_util > 90 %", "vcpus=1 cpu_util=5", True),
        ("(vcpus = 1 or vcpus = 2) and cpu_util > 90 %", "vcpus=1 cpu_util=5", False),
        ("cpu_util > 90 weight -20", "cpu_util=95", True),
        ("\ufeffCPU_Util>90%  Weight 3\r\n aNd order<=2", "cpu_util=95 ORDER=2", True),
        ("vcpus = 2 OR cpu_util > 90", "vcpus=2", True),
        ("vcpus = 2 AND cpu_util > 90", "vcpus=4", False),
        ("vcpus = 2 AND cpu_util > 90", "vcpus=2", Unknown(frozenset({"cpu_util"}))),
        ("vcpus = 1 AND memory > 1 OR cpu_util > 90", "vcpus=2", Unknown(frozenset({"cpu_util"}))),
        (TOSCA, "vcpus=2 cpu_util=89", True),
        (TOSCA, "vcpus=4 cpu_util=89", False),
        (ALL_OF, "vcpus=2 cpu_util=89", False),
        (ALL_OF, "vcpus=2 cpu_util=91", True),
        (TOSCA.replace("equal: 2", "in_range: [2, 4]"), "vcpus=4 cpu_util=0", True),
        (TOSCA.replace("equal: 2", "valid_values: [2, 4]"), "vcpus=3 cpu_util=0", False),
        (TOSCA.replace("constraints: [", "constraints:["), "vcpus=2", True),
        ("node_types:" + TOSCA.replace("\n", "\n  "), "vcpus=2", True),
    ],
)
def test_results(text, values, result):
    assert evaluate(text, values) == result


def test_both_forms_give_one_tree():
    text = read_character("watcher: vcpus = 2 weight -20 OR cpu_util > 90 weight 19")
    assert read_character(TOSCA) == text
    assert text.condition.terms[0] == PerformanceUnit("vcpus", "=", 2, -20)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cpu_util > 90 MB", "position 15: 'MB' is no unit of cpu_util"),
        ("own_metric > 90 furlongs", "position 17: the unit 'furlongs' is unknown"),
        ("cpu_util > 90 weight 20", "position 22: the weight 20 must be"),
        ("cpu_util > 90 weight 1.5", "position 22: the weight 1.5 must be"),
        ("(vcpus = 2", r"position 11: expected .*\), and found the end"),
        ("cpu_util >", "position 11: expected a number, and found the end"),
        ("memory > 1,500", "position 11: .* found ',500'"),
        ("memory > 1e3", "position 12"),
        ("", "position 1: expected a name"),
        ("__import__('os')", "position 11: expected a comparison"),
        ("(" * 33 + "vcpus = 2" + ")" * 33, "position 33: brackets are nested past the limit of 32"),
        ("vcpus = 2 or " * 1000, "above the limit of 8192"),
        ("imports: [other.yaml]" + TOSCA, "imports is refused"),
        (TOSCA + "  imports: [other.yaml]", "imports"),
        (TOSCA + TOSCA.replace("watcher", "other"), "one node type"),
        (TOSCA.replace("Root", "Compute"), "must have derived_from"),
        (TOSCA.replace("{cpu_util}'", "{memory}'"), "position 13: 'memory' is not among the properties"),
        (TOSCA.replace("{vcpus}", "{vcpus.__class__}"), "not among the properties"),
        (TOSCA.replace("{vcpus}", "{vcpus!r}"), "position 7"),
        (TOSCA.replace("    cpu_util:", "    vcpus:"), "a key stands twice"),
        (TOSCA.replace("19", "20"), "'cpu_util': the weight 20"),
        (TOSCA.replace("weight", "wieght"), "'wieght' is unknown"),
        (TOSCA.replace("integer", "scalar-unit.size"), "must be integer or float"),
        (TOSCA.replace("equal: 2", "equal: two"), "'two', which is not a number"),
        (TOSCA.replace("equal: 2", "pattern: a+"), "must be one of equal"),
        (TOSCA.replace("equal: 2", "in_range: 2"), "in_range"),
        (TOSCA.replace("equal: 2", "equal: !!python/name:os.system ''"), "tags are refused"),
        (TOSCA.replace("equal: 2", "equal: " + "[" * 999 + "]" * 999), "nested past the limit"),
        pytest.param("properties: {a:" + "[" * 999, "nested past the limit", id="deep for either parser"),
        ('properties: {a: "\\UFFFFFFFF"}', "escape that is too large"),
        pytest.param(TOSCA.replace("19", "0x" + "f" * 4000), "line 7 has too many digits", id="long number"),
        pytest.param(TOSCA.replace("90", "1:" * 200 + "1.5"), "too large", id="long number in base 60"),
    ],
)
def test_errors(text, message):
    with pytest.raises(InputError, match=message):
        read_character(text)


@pytest.mark.parametrize(
    "values", ["vcpus", "vcpus=", "vcpus=1,5", "vcpus=nan", "vcpus=2GB", "vcpus=1 VCPUS=2"]
)
def test_bad_values(values):
    with pytest.raises(InputError):
        read_values(values.split())


def test_a_text_that_fails_is_parsed_once_and_named_by_each_source(monkeypatch):
    parsed, parse = [], forms.read_characters
    monkeypatch.setattr(forms, "read_characters", lambda text: parsed.append(text) or parse(text))
    for source in ("first", "second"):
        with pytest.raises(InputError, match=f"^{source}: at position 14: expected a number"):
            stated.read(source, "parsed_once >")
    assert len(parsed) == 1


@settings(max_examples=200)
@given(st.integers(0, 2**32))
def test_a_known_result_stands_whatever_the_missing_values_are(seed):
    rng = random.Random(seed)

    def expression(depth):
        if not depth or rng.random() < 0.3:
            return f"{rng.choice('abc')} {rng.choice(['<', '>', '=', '<=', '>='])} 1"
        return f"({expression(depth - 1)} {rng.choice(['and', 'or'])} {expression(depth - 1)})"

    condition = read_character(expression(3)).condition
    known = {name: rng.randrange(3) for name in "abc" if rng.random() < 0.6}
    result = condition.evaluate(known)
    if isinstance(result, Unknown):
        assert result.missing
        assert result.missing.isdisjoint(known)
    else:
        for rest in product(range(3), repeat=3):
            assert condition.evaluate(dict(zip("abc", rest, strict=True)) | known) is result


def test_no_damaged_character_runs_code_opens_anything_or_crashes():
    rng, events, listening = random.Random(1), [], True
    pieces = [
        *"(){}[]:,=<>'\"&*!%\n -#?|",
        "null",
        "1e999",
        ".inf",
        "0x",
        "2001-13-45",
        "file:///x",
        "or",
        "<<",
    ]
    read_character(TOSCA)
    watched = "open", "exec", "socket.connect", "urllib.Request", "os.system", "subprocess.Popen"
    sys.addaudithook(lambda event, _: events.append(event) if listening and event in watched else None)
    read = 0
    try:
        for _ in range(1500):
            text = rng.choice([TOSCA, CPU_BOUND])
            at = rng.randrange(len(text))
            try:
                read_character(text[:at] + rng.choice(pieces) + text[at + rng.randrange(12) :])
                read += 1
            except InputError:
                pass
    finally:
        listening = False
    assert not events
    assert 10 < read < 1000
