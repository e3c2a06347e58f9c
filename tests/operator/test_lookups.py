"""The operator's node filters follow its watches, on the API server in memory."""

from types import SimpleNamespace

import pytest

from kubeplace.api.audits import Move
from kubeplace.api.names import PLACEHOLDER
from kubeplace.cluster.filter_inputs import FilterInputs
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.optimising.rechecks import Rechecks, StaleError
from tests.e2e.random_clusters import HOST, ZONE
from tests.manifests import GPU, node
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting
from tests.scheduling.test_node_filters import WEB, apart, disk, mounting, spread, term

AGAINST_WEB = {"affinity": apart(term(WEB))}


def host(name, zone="east"):
    return node(name, 1, labels={HOST: name, ZONE: zone})


async def lookups_of(cluster):
    nodes = SimpleNamespace(nodes=cluster.nodes, version=0, filter_inputs=FilterInputs())
    cache = await cluster.cache(filter_inputs=nodes.filter_inputs)
    lookups = Lookups(cluster.api, cache.mirror, nodes, cluster.clock)
    lookups.refresh()
    return lookups, cache.mirror, nodes.filter_inputs


@in_virtual_time
async def test_bound_pods_come_change_and_go_without_a_list():
    cluster, calls = Cluster(host("a")), []
    lookups, _, _ = await lookups_of(cluster)
    await cluster.wait()
    cluster.api.hooks.append(lambda method, at, _: method == "GET" and calls.append(at))
    asking = waiting("p", {}, **AGAINST_WEB)
    cluster.add(running("r", "a"), running("placeholder", "a", labels=WEB | {PLACEHOLDER: "x"}))
    await cluster.wait()
    assert (await lookups.rules([])).allows(asking, "a")
    await cluster.edit("r", {"metadata": {"labels": WEB}})
    assert not (await lookups.rules([])).allows(asking, "a")
    cluster.api.remove("pods", "r")
    await cluster.wait()
    assert (await lookups.rules([])).allows(asking, "a")
    assert not calls


@in_virtual_time
async def test_a_nominee_counts_as_placed_for_all_but_itself():
    nominee = refused(waiting("p", {GPU: 1}, priority=9, labels=WEB, **AGAINST_WEB))
    cluster = Cluster(host("a"), running("v", "a", 0), nominee)
    assert await cluster.evicted() == ["v"]
    lookups, mirror, _ = await lookups_of(cluster)
    assert not (await lookups.rules([])).allows(waiting("other", {}, labels=WEB), "a")
    member, _ = await lookups.applicant(mirror.pods["default/p"])
    assert (await lookups.rules([member])).allows(member.manifest, "a")


@in_virtual_time
async def test_a_pod_is_known_unless_it_has_a_resource_claim_and_its_volumes_are_watched():
    volumes = mounting("x")["spec"]["volumes"]
    cluster = Cluster(
        host("a"),
        waiting("p", {}, volumes=volumes, topologySpreadConstraints=spread()),
        waiting("q", {}, resourceClaims=[{"name": "nic"}]),
    )
    lookups, mirror, _ = await lookups_of(cluster)

    async def asked(name):
        member, known = await lookups.applicant(mirror.pods[f"default/{name}"])
        return member.allowed.tolist(), known

    assert (await asked("p"), await asked("q")) == (([False], True), ([True], False))
    cluster.add(*disk("x"))
    await cluster.wait()
    assert await asked("p") == ([True], True)


@in_virtual_time
async def test_nobody_is_evicted_where_a_running_pods_anti_affinity_keeps_the_preemptor_off():
    guard = running("guard", "a", priority=100, **AGAINST_WEB)
    urgent = refused(waiting("p", {GPU: 1}, priority=9, labels=WEB))
    cluster = Cluster(
        host("a"), host("b"), guard, running("v", "a", 0), running("w", "b", 0, priority=1), urgent
    )
    assert await cluster.evicted() == ["w"]


@in_virtual_time
async def test_a_pod_with_a_zone_spread_preempts_in_the_zone_that_lacks_one():
    urgent = refused(waiting("p", {GPU: 1}, priority=9, labels=WEB, topologySpreadConstraints=spread()))
    victims = running("v", "a", 0), running("w", "b", 0, priority=1)
    cluster = Cluster(
        host("a"), host("b", "west"), running("web", "a", priority=9, labels=WEB), *victims, urgent
    )
    assert await cluster.evicted() == ["w"]


@in_virtual_time
async def test_a_move_is_stale_if_it_would_skew_a_spread_once_its_pod_is_gone():
    fields = {"labels": WEB, "topologySpreadConstraints": spread()}
    cluster = Cluster(host("a"), host("b", "west"), running("p", "a", **fields), running("q", "b", **fields))
    _, mirror, inputs = await lookups_of(cluster)
    to = {"nodeName": "b", "resources": [{"provider": "b", "resourceClass": "VCPU", "amount": 1}]}
    given = {"action": "Move", "batch": 1, "reason": "", "namespace": "default", "to": to}
    move = Move.model_validate(given | {"pod": {"name": "p", "uid": "p"}})
    with pytest.raises(StaleError, match="skewed by more than 1"):
        await Rechecks(cluster.api, mirror, cluster.nodes, inputs).check_destination(
            move, cluster.api.pod("p"), None
        )
