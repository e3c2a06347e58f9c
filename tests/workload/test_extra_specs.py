import pytest

from kubeplace.placement.errors import InputError
from kubeplace.placement.requests import Match
from kubeplace.workload.extra_specs import parse_extra_specs, spec_pairs


def lines(pattern, count):
    return "".join(pattern.format(number) + "\n" for number in range(count))


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("", {}),
        ("# nothing", {}),
        ("\ufeffa:b: 010\r\nc:", {"a:b": "010", "c": ""}),
        ('{a:b: 1, "c":"d"}', {"a:b": "1", "c": "d"}),
    ],
)
def test_spellings(text, pairs):
    assert spec_pairs(text) == pairs


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a", "not a flat YAML map"),
        ("a: [b]", "not a flat YAML map"),
        ("a: {b: c}", "not a flat YAML map"),
        ("a: &x b\nc: *x", "not a flat YAML map"),
        ("a: b\na: c", "'a' is given twice"),
        ('a: "\\UFFFFFFFF"', "found invalid Unicode character escape"),
        ("a: \udcff", "not YAML"),
    ],
)
def test_bad_text_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        spec_pairs(text)


def test_traits_add_up_by_suffix():
    text = "trait:CUSTOM_A: required\ntrait1:CUSTOM_B: required\ntrait:CUSTOM_C: forbidden"
    assert parse_extra_specs(text, {"trait:CUSTOM_D": "required"}).traits == {
        "": Match.of(["CUSTOM_A", "CUSTOM_D"], ["CUSTOM_C"]),
        "1": Match.of(["CUSTOM_B"]),
    }


@pytest.mark.parametrize(
    ("pattern", "limit"),
    [
        ("resources{}:VCPU: 1", 128),
        ("trait{}:CUSTOM_A: required", 128),
        ("resources:CUSTOM_{}: 1", 64),
        ("capabilities:{}: a", 32),
    ],
)
def test_reading_stops_at_the_first_key_past_a_limit(pattern, limit):
    parse_extra_specs(lines(pattern, limit), {})
    with pytest.raises(InputError, match=f"limit of {limit}"):
        parse_extra_specs(lines(pattern, limit + 1) + "unknown: key", {})


def test_an_ask_of_0_counts_towards_no_limit():
    flavor = {f"resources{number}:VCPU": "1" for number in range(200)}
    specs = parse_extra_specs(
        lines("resources{}:VCPU: 0", 100) + lines("resources:CUSTOM_{}: 0", 100), flavor
    )
    assert sum(bool(ask) for asks in specs.asks.values() for ask in asks.values()) == 100
