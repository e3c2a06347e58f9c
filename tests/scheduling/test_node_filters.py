"""The node filters on small clusters. tests/e2e/test_node_filters.py holds them to kube-scheduler's."""

import random

import pytest

from kubeplace.scheduling.node_filters import SUCCESSOR, NodeFilters, placed
from kubeplace.state.manifests import LISTED
from tests.e2e.random_clusters import HOST, NIC, REQUIRED, ZONE, RandomCluster, manifest, one_of
from tests.manifests import container, node, pod

# zone east ── a, b
# zone west ── c
NODES = {
    name: node(name, labels={HOST: name, ZONE: zone}, resources={NIC: "2", "pods": "3"})
    for name, zone in (("a", "east"), ("b", "east"), ("c", "west"))
}
WEB = {"app": "web"}


def filters_with(*objects, **pods):
    """The pods are given in lists, by their node."""
    filters = NodeFilters(NODES, objects)
    for name, there in pods.items():
        for number, one in enumerate(there):
            filters.put(f"default/{name}{number}", one, name)
    return filters


def allowed(filters, asking):
    return "".join(name for name in NODES if filters.allows(asking, name))


def rules(filters, asking):
    return {rule for rule, refused in filters.refusals(asking) if refused.any()}


def term(labels, key=HOST, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(**fields):
    return [term(WEB, ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule", **fields)]


def test_one_pod_must_match_all_affinity_terms():
    asking = pod(affinity=near(term(WEB), term({"tier": "1"})))
    filters = filters_with(
        a=[pod(labels=WEB), pod(labels={"tier": "1"})], b=[pod(labels=WEB | {"tier": "1"})]
    )
    assert allowed(filters, asking) == "b"


def test_only_the_first_of_pods_that_want_to_be_together_goes_anywhere():
    asking = pod(labels=WEB, affinity=near(term(WEB, ZONE)))
    assert allowed(filters_with(), asking) == "abc"
    assert allowed(filters_with(a=[asking]), asking) == "ab"


def test_a_running_pods_anti_affinity_repels_until_it_is_taken_away():
    filters, asking = filters_with(a=[pod(affinity=apart(term(WEB, ZONE)))]), pod(labels=WEB)
    with filters.without("default/a0"):
        assert (allowed(filters, asking), filters.repels) == ("abc", False)
    assert (allowed(filters, asking), filters.repels) == ("c", True)
    assert [rule.curable for rule in rules(filters, asking)] == [True]


def test_a_namespace_selector_goes_by_the_namespaces_labels():
    asking = pod(affinity=apart(term(WEB, namespaceSelector={"matchLabels": {"stage": "prod"}})))
    for stage, expected in (("prod", "bc"), ("test", "abc")):
        namespace = manifest("Namespace", "default", metadata={"labels": {"stage": stage}})
        filters = filters_with(namespace, a=[pod(labels=WEB)])
        assert (allowed(filters, asking), filters.unchecked(asking)) == (expected, [])
    assert filters_with().unchecked(asking) == ["namespace selectors"]


def listening(**port):
    return container(ports=[{"containerPort": 80, "hostPort": 80, **port}])


@pytest.mark.parametrize(
    ("there", "port", "collides"),
    [
        ({"containers": [listening(hostIP="127.0.0.1")]}, {"hostIP": "127.0.0.2"}, False),
        ({"containers": [listening(hostIP="127.0.0.1")]}, {"hostIP": "127.0.0.1"}, True),
        ({"containers": [listening(hostIP="127.0.0.1")]}, {}, True),
        ({"containers": [listening()]}, {"hostIP": "127.0.0.1"}, True),
        ({"containers": [listening()]}, {"protocol": "UDP"}, False),
        ({"initContainers": [listening()]}, {}, False),
        ({"initContainers": [listening() | {"restartPolicy": "Always"}]}, {}, True),
    ],
)
def test_host_ports_collide_by_address_and_protocol_and_in_sidecars(there, port, collides):
    assert filters_with(a=[pod(**there)]).allows(pod(containers=[listening(**port)]), "a") != collides


def test_other_resources_and_pods_are_counted_against_the_node():
    sidecar = container({NIC: 1}, "side", restartPolicy="Always")
    filters = filters_with(a=[pod(limits={NIC: 1}, initContainers=[sidecar])], b=[pod()] * 3)
    assert allowed(filters, pod(limits={NIC: 1})) == "c"
    assert all(rule.curable for rule in rules(filters, pod(limits={NIC: 1})))
    assert not all(rule.curable for rule in rules(filters, pod(limits={NIC: 3})))


def test_a_spread_counts_neither_terminating_pods_nor_a_predecessor():
    asking = pod(labels=WEB, topologySpreadConstraints=spread())
    ending = asking | {"metadata": asking["metadata"] | {"deletionTimestamp": "2030-01-01T00:00:00Z"}}
    successor = asking | {"metadata": asking["metadata"] | {"uid": f"a0{SUCCESSOR}"}}
    assert allowed(filters_with(a=[asking]), asking) == "c"
    assert allowed(filters_with(a=[ending]), asking) == "abc"
    assert allowed(filters_with(a=[asking], c=[asking]), asking) == "abc"
    assert allowed(filters_with(a=[asking], c=[asking]), successor) == "ab"


def test_too_few_domains_count_as_one_that_is_empty():
    asking = pod(labels=WEB, topologySpreadConstraints=spread(minDomains=3))
    assert allowed(filters_with(a=[asking]), asking) == "c"
    assert allowed(filters_with(a=[asking], c=[asking]), asking) == ""


def disk(name, *modes):
    """A claim and its volume."""
    csi = {"driver": "disk.example.com", "volumeHandle": name}
    claim = manifest("PersistentVolumeClaim", name, spec={"volumeName": name, "accessModes": modes})
    return claim, manifest("PersistentVolume", name, spec={"csi": csi})


def mounting(*claims):
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    return pod(volumes=volumes) | {"status": {"phase": "Pending"}}


def test_a_claim_for_one_pod_is_refused_everywhere_while_it_is_in_use():
    filters = filters_with(*disk("x", "ReadWriteOncePod"), a=[mounting("x")])
    assert allowed(filters, mounting("x")) == ""
    with filters.without("default/a0"):
        assert allowed(filters, mounting("x")) == "abc"


def test_a_volume_that_is_attached_already_needs_no_more_of_the_limit():
    drivers = [{"name": "disk.example.com", "allocatable": {"count": 1}}]
    limit = manifest("CSINode", "a", spec={"drivers": drivers})
    filters = filters_with(limit, *disk("x"), *disk("y"), a=[mounting("x")])
    assert (allowed(filters, mounting("x")), allowed(filters, mounting("y"))) == ("abc", "bc")


def test_a_missing_claim_is_a_refusal_only_if_claims_could_be_listed():
    blind, seeing = filters_with(), filters_with(manifest(LISTED, "PersistentVolumeClaim"))
    assert (allowed(blind, mounting("x")), blind.unchecked(mounting("x"))) == ("abc", ["volumes"])
    assert [rule.text for rule in rules(seeing, mounting("x"))] == [
        "The PersistentVolumeClaim x does not exist"
    ]
    assert seeing.unchecked(mounting("x") | {"status": {}}) == ["volumes"]
    assert filters_with(*disk("x")).unchecked(mounting("x")) == ["volume limits"]


def test_an_ephemeral_volume_of_a_pod_in_a_file_goes_by_the_default_class():
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    fields = {"provisioner": "disk.example.com", "volumeBindingMode": "WaitForFirstConsumer"}
    fields["allowedTopologies"] = [{"matchLabelExpressions": [one_of(ZONE, "west")]}]
    filters = filters_with(manifest("StorageClass", "s", metadata=default, **fields), *disk("other"))
    asking = pod(volumes=[{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}])
    assert allowed(filters, asking) == "c"


def test_an_unreadable_pod_is_refused_by_name_and_still_counts_as_a_pod():
    broken = pod(affinity=apart({"labelSelector": 3}))
    assert [rule.name for rule in rules(filters_with(), broken)] == ["Unreadable"]
    assert allowed(filters_with(a=[broken] * 3, b=[broken]), pod(labels=WEB)) == "bc"


def test_only_so_many_terms_are_read_and_the_rest_are_named():
    huge = pod(affinity=apart(*(term({"app": str(number)}) for number in range(10_000))))
    filters = filters_with(a=[huge])
    assert (allowed(filters, pod(labels={"app": "31"})), allowed(filters, pod(labels={"app": "32"}))) == (
        "bc",
        "abc",
    )
    assert filters.unchecked(huge) == ["terms beyond the first 32"]


@pytest.mark.parametrize("journal", [4, 1000])
def test_filters_that_followed_changes_answer_as_new_ones(journal, monkeypatch):
    monkeypatch.setattr(placed, "_MAX_JOURNAL", journal)
    world, rng = RandomCluster(1, ["x", "y"], 60), random.Random(1)
    nodes = {item["metadata"]["name"]: item for item in world.objects if item["kind"] == "Node"}
    following, where = NodeFilters(nodes, world.objects), {}

    def answers(filters):
        return [
            [(rule, refused.tolist()) for rule, refused in filters.refusals(one) if refused.any()]
            for one in world.pods
        ]

    for step in range(8):
        for number in rng.sample(range(len(world.pods)), 20):
            where[number] = rng.choice([None, "gone", *nodes])
            following.put(str(number), world.pods[number], where[number])
        if step == 4:
            nodes = dict(list(nodes.items())[3:])
            following.set_nodes(nodes)
        new = NodeFilters(nodes, world.objects)
        for number, name in where.items():
            new.put(str(number), world.pods[number], name)
        for ours, fresh in zip(answers(following), answers(new), strict=True):
            assert sorted(ours, key=repr) == sorted(fresh, key=repr)
