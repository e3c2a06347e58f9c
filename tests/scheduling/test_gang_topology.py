"""Levels, segments and replacements. A node's name gives its block, its rack and its number: `ab1`."""

from collections import Counter

import pytest

from kubeplace.scheduling.gangs import Means
from tests.manifests import GPU, node
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import gang, granted, victims

OURS, KUEUE, KAI = "kubeplace.io/gang-", "kueue.x-k8s.io/podset-", "kai.scheduler/"
SEGMENTS = {f"{OURS}segment-topology": "rack", f"{OURS}segment-size": "2"}


def fleet(**racks):
    return [
        node(f"{rack}{number}", 1, labels={"block": rack[0], "rack": rack})
        for rack, count in racks.items()
        for number in range(count)
    ]


def marks(index, size, wishes):
    own = gang("g", size)
    rank = {"batch.kubernetes.io/job-completion-index": str(index)}
    return own | {"annotations": own["annotations"] | wishes | rank}


def members(size, wishes, ranks=None, **fields):
    return [waiting(f"m{i}", {GPU: 1}, **marks(i, size, wishes), **fields) for i in ranks or range(size)]


def racks_of(*objects):
    """The rack of each waiting member, by rank."""
    grant = granted(list(objects), Means.FREE)
    return grant and [grant.places[key].node[:2] for key in sorted(grant.places)]


@pytest.mark.parametrize(
    "key", [f"{OURS}topology", f"{KUEUE}required-topology", f"{KAI}topology-required-placement"]
)
def test_a_required_level_takes_the_tightest_domain_or_none(key):
    nodes = fleet(aa=5, ab=3, ba=2, bb=4)
    assert racks_of(nodes, members(3, {key: "rack"})) == ["ab"] * 3
    assert racks_of(nodes, members(6, {key: "rack"})) is None


@pytest.mark.parametrize(
    "key", [f"{OURS}topology-preferred", f"{KUEUE}preferred-topology", f"{KAI}topology-preferred-placement"]
)
def test_a_preferred_level_is_kept_if_it_can_be_and_else_few_domains_are_taken(key):
    nodes = fleet(aa=5, ab=3, ba=2, bb=4)
    assert racks_of(nodes, members(4, {key: "rack"})) == ["bb"] * 4
    assert Counter(racks_of(nodes, members(7, {key: "rack"}))) == {"aa": 5, "ba": 2}


def test_preferred_levels_are_tried_from_the_narrowest():
    nodes, wishes = fleet(aa=4, ab=1, ba=3, bb=3), {f"{OURS}topology-preferred": "rack, block"}
    assert set(racks_of(nodes, members(4, wishes))) == {"aa"}
    assert set(racks_of(nodes, members(6, wishes))) == {"ba", "bb"}
    assert len(racks_of(nodes, members(11, wishes))) == 11


def test_a_preferred_level_lies_within_the_required_one():
    wishes = {f"{OURS}topology": "block", f"{OURS}topology-preferred": "rack"}
    assert set(racks_of(fleet(aa=2, ab=2, ba=1, bb=4), members(4, wishes))) == {"bb"}
    assert set(racks_of(fleet(aa=2, ab=2, ba=3), members(4, wishes))) == {"aa", "ab"}
    assert racks_of(fleet(aa=3, ba=3), members(4, wishes)) is None


def test_of_equally_tight_racks_the_one_in_the_fuller_block_is_taken():
    wishes = {f"{OURS}topology-preferred": "rack,block"}
    assert racks_of(fleet(aa=2, ab=4, ba=2), members(2, wishes)) == ["ba", "ba"]


@pytest.mark.parametrize(
    "wishes",
    [
        SEGMENTS,
        {f"{KUEUE}slice-required-topology": "rack", f"{KUEUE}slice-size": "2"},
        {f"{KAI}segment-topology-required-placement": "rack", f"{KAI}segment-size": "2"},
    ],
)
def test_each_segment_shares_a_domain_and_leaves_large_ones_whole(wishes):
    found = racks_of(fleet(aa=1, ab=3, ac=2, ba=8), members(4, wishes))
    assert found == ["ac", "ac", "ab", "ab"]
    assert racks_of(fleet(aa=1, ab=3, ac=1), members(4, wishes)) is None


def test_a_replacement_returns_to_its_gangs_domain_or_waits():
    wishes = {f"{OURS}topology": "rack"}
    survivor, replacement = running("m0", "ab0", 0, **marks(0, 2, wishes)), members(2, wishes, [1])
    assert racks_of(fleet(aa=1, ab=5), survivor, replacement) == ["ab"]
    assert racks_of(fleet(aa=5, ab=1), survivor, replacement) is None


def test_a_replacement_returns_to_its_own_segment():
    places = {0: "aa0", 1: "aa1", 3: "ab0"}
    survivors = [running(f"m{i}", at, 0, **marks(i, 4, SEGMENTS)) for i, at in places.items()]
    assert racks_of(fleet(aa=3, ab=4, ac=1), *survivors, members(4, SEGMENTS, [2])) == ["ab"]


def test_a_gang_evicts_for_a_required_level_but_never_for_a_preferred_one():
    objects = [fleet(aa=2, ab=1), running("v", "aa0", 0)]
    assert victims([*objects, members(2, {f"{OURS}topology": "rack"}, priority=9)]) == ["v"]
    assert victims([*objects, members(2, {f"{OURS}topology-preferred": "rack"}, priority=9)]) == []


def test_a_gang_clears_the_domain_with_the_fewest_victims():
    busy = [running(at, at, 0) for at in ("aa0", "aa1", "ab0")]
    assert victims([fleet(aa=2, ab=2), *busy, members(2, {f"{OURS}topology": "rack"}, priority=9)]) == ["ab0"]


def test_a_pod_affinity_does_not_strand_a_gang_in_the_rack_of_its_first_member():
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"kubeplace.io/gang": "g"}}}
    together = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert racks_of(fleet(aa=1, ab=2), members(2, {}, affinity=together)) == ["ab", "ab"]


@pytest.mark.parametrize(("count", "rack"), [(2, "aa"), (3, "ab"), (9, "ac")])
def test_an_elastic_gang_takes_the_tightest_domain_for_all_of_it_or_else_the_roomiest(count, rack):
    elastic = members(2, {f"{OURS}topology": "rack"}, range(count))
    grant = granted([fleet(aa=2, ab=3, ac=4), elastic], Means.FREE, need=2)
    assert [holding.node[:2] for holding in grant.places.values()] == [rack] * min(count, 4)
