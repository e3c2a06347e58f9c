import pytest

from kubeplace.placement.errors import InputError
from tests.manifests import GPU, MEMORY, MILLI, allocation, node, pod, resource
from tests.policy.fleet import Fleet


def quota(*entries, **spec):
    return resource("PlacementQuota", "team", resources=list(entries), **spec or {"namespaces": ["default"]})


def cards(**amounts):
    return {"resourceClass": "PGPU", **amounts}


def test_shares_and_memory_count_as_parts_of_a_card():
    fleet = Fleet(node("a", 4, memory=16384), quota(cards(limit=1)), pod("held", {MILLI: 500}, nodeName="a"))
    assert fleet.host(pod(limits={MILLI: 500})) == fleet.host(pod(limits={MEMORY: "8Gi"})) == "a"
    assert fleet.reasons(pod(limits={GPU: 2})) == [
        "Over quota by 1.5 cards: PlacementQuota team has a limit of 1"
    ]
    assert fleet.reasons(pod(limits={MEMORY: "12Gi"}))[0].startswith("Over quota by 0.25 cards")
    assert fleet.passed(pod(limits={GPU: 2}), "other") == "a"


def test_a_limit_on_one_model_leaves_the_others():
    fleet = Fleet(
        node("a", 2, model="NVIDIA-A100-SXM4-40GB"),
        node("b", 2, model="Tesla-T4"),
        quota(cards(model="a100", limit=1)),
    )
    assert fleet.passed(pod(limits={GPU: 1})) == "ab"
    assert fleet.passed(pod(limits={GPU: 2})) == "b"
    assert fleet.reasons(pod(limits={GPU: 2}))[0].startswith("Over quota by 1 A100 card:")


def test_namespaces_by_label_share_a_limit_which_the_check_of_a_claim_holds():
    spaces = [{"kind": "Namespace", "metadata": {"name": name, "labels": {"team": "x"}}} for name in "ab"]
    mirror = Fleet(node("n", 4), *spaces).mirror
    mirror.set_allocation("a/one", allocation("one", ("n.gpu-0", "PGPU", 1)))
    mirror.catalogue.set_quota(
        "team", quota(cards(limit=2), namespaceSelector={"matchLabels": {"team": "x"}})
    )
    for card, key, granted in ((1, "b/two", True), (2, "c/free", True), (3, "a/three", False)):
        mirror.set_allocation(key, allocation("x", (f"n.gpu-{card}", "PGPU", 1)))
        assert (mirror.claims[key].conflict is None) == granted


def spot(price):
    return pod(
        limits={MILLI: 500}, annotations={"kubeplace.io/supply": "Spot", "kubeplace.io/max-price": price}
    )


def test_a_spot_pod_pays_no_more_than_it_bids():
    prices = [
        resource("Aggregate", name, cardPrice={"onDemand": 9, "spot": price})
        for name, price in (("a", 1), ("b", 3))
    ]
    hosts = (node(name, 1, labels={"name": name}) for name in "ab")
    fleet = Fleet(*prices, resource("NodeRule", "own", aggregates=["{name}"]), *hosts)
    assert [fleet.passed(spot(price)) for price in ("1.5", "0.5", "0.4")] == ["ab", "a", ""]
    assert "Its spot price there is 0.5 an hour, above its max-price of 0.4" in fleet.reasons(spot("0.4"))
    for bad in ("1,5", "nan", "-1", "$2"):
        with pytest.raises(InputError, match="must be a number"):
            fleet.host(spot(bad))


def test_a_quota_with_an_unreadable_weight_still_limits():
    fleet = Fleet(node("a", 1))
    with pytest.raises(InputError, match="weight"):
        fleet.mirror.catalogue.set_quota("team", quota(cards(limit=0), namespaces=["default"], weight=0))
    assert fleet.host(pod(limits={GPU: 1})) is None
