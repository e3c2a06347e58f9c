import re

import pytest

from kubeplace.placement.amounts import format_amount, parse_amount
from kubeplace.placement.errors import InputError
from kubeplace.placement.providers import Inventory
from kubeplace.placement.query import parse_query
from kubeplace.placement.requests import Ask


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "no resources"),
        ("required=CUSTOM_A", "no resources"),
        ("resources=VCPU:0", "above 0"),
        ("resources=VCPU:-1", "negative"),
        ("resources=VCPU:many", "'many' is not a quantity"),
        ("resources=VCPU", "CLASS:AMOUNT"),
        ("resources=VCPU:1,VCPU:2", "twice"),
        ("resources=VCPU:1&resources=PGPU:1", "twice"),
        ("resources=CPU:1", "'CPU' is not a standard resource class"),
        ("resources=PGPU:101%", "above 100%"),
        ("resources=VCPU:1&required=FAST", "'FAST' is not a standard trait"),
        ("resources=VCPU:1&required=CUSTOM_A,!CUSTOM_A", "both requires and forbids"),
        ("resources=VCPU:1&root_required=CUSTOM_A,!CUSTOM_A", "both requires and forbids"),
        ("resources=VCPU:1&required=in:CUSTOM_A,!CUSTOM_B", "inside in:"),
        ("resources=VCPU:1&member_of=a,b", "prefix in:"),
        ("resources_a=VCPU:1&resources_b=VCPU:1", "group_policy"),
        ("resources_a=VCPU:1&group_policy=spread", "none or isolate"),
        ("resources=VCPU:1&required_a=CUSTOM_A", "no resources, which only a group in same_subtree"),
        ("resources_a=VCPU:1&same_subtree=_a,_b", "'_b', which is no group's"),
        ("resources=VCPU:1&limit=0", "limit"),
        ("resources=VCPU:1&colour=red", "unknown query parameter 'colour'"),
        ("&".join(f"resources_{i}=VCPU:1" for i in range(129)) + "&group_policy=none", "limit of 128"),
    ],
)
def test_a_bad_query_names_its_fault(query, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        parse_query(query)


def test_a_query_may_be_url_encoded():
    assert parse_query("?resources=PGPU%3A25%25&limit=3") == parse_query("resources=PGPU:25%&limit=3")


@pytest.mark.parametrize(
    ("text", "amount"),
    [(2, 2000), ("460m", 460), ("1.5", 1500), (0.1, 100), ("1k", 10**6), ("1Ki", 1024000), ("1e3", 10**6)],
)
def test_quantities(text, amount):
    assert parse_amount(text) == amount
    assert parse_amount(format_amount(amount)) == amount


@pytest.mark.parametrize(
    "text", ["", "1 Gi", "1gi", "0.0001", "1e99", "1e999999999", "٣", True, None, [1], "nan"]
)
def test_bad_quantities(text):
    with pytest.raises(InputError):
        parse_amount(text)


def test_capacity_is_rounded_down_to_what_the_inventory_deals_in():
    assert Inventory(total=4000, reserved=1000, ratio=1500).capacity == 4000
    assert Inventory(total=1000, ratio=1500, min_unit=1, step_size=1).capacity == 1500


def test_a_percentage_is_rounded_down_to_a_step():
    assert Ask.parse("CUSTOM_X", "46%").of(Inventory(total=16384_000)) == 7536_000
