"""What the API server stores and we cannot use says so once, stops no other object, and can be corrected."""

from datetime import UTC, datetime, timedelta

import pytest

from kubeplace.api.crds import KINDS
from tests.e2e.audits import outcome
from tests.e2e.cluster import condition, until
from tests.manifests import GPU, MILLI, SPECS, node, pod, resource

PLURALS = {kind.__name__: kind.plural for kind in KINDS}
LAST, ZERO = "9999-12-31T23:59:59Z", "0000-01-01T00:00:00Z"
# It begins with a space that Python knows as one, and Go does not.
NO_URL = "http://\u00a0"
MOVE = {"action": "Move", "batch": 0, "namespace": "default", "reason": "", "to": {"nodeName": "n"}}
GOOD = {
    "Reservation": {"resources": {MILLI: 1}},
    "Audit": {"goal": "defragment", "schedule": "0 0 29 2 *"},
    "ActionPlan": {"goal": "maintenance", "decision": "Approved"},
    "NodeTemplate": {"nodeSelector": {"pool": "a"}, "gpus": 1, "allocatable": {"cpu": "8"}},
    "PlacementQuota": {"namespaces": ["nobody"]},
    "PlacementPolicy": {},
    "Flavor": {"extraSpecs": {}},
    "NodeRule": {"nodeSelector": {"pool": "a"}},
}
# Each is a kind, what spoils its good spec, and the field and the value that the message must name.
CASES = [
    ("Reservation", {"start": LAST}, "spec.start", LAST),
    ("Reservation", {"start": ZERO}, "spec.start", ZERO),
    ("Reservation", {"start": "2030-01-01T00:00:00+99:99"}, "spec.start", "+99:99"),
    ("Reservation", {"expires": "0001-01-01T00:00:00+23:00"}, "spec.expires", "+23:00"),
    ("Reservation", {"expires": "9999-12-31T23:59:59-23:00"}, "spec.expires", "-23:00"),
    ("Audit", {"schedule": "0 0 30 2 *"}, "spec.schedule", "0 0 30 2 *"),
    ("Audit", {"schedule": "@reboot"}, "spec.schedule", "@reboot"),
    ("Audit", {"goal": "tidy"}, "spec.goal", "tidy"),
    ("Audit", {"rules": [{"name": "r", "expression": "1 +"}]}, "spec.rules.0.expression", "1 +"),
    ("Audit", {"goal": "quality-of-service", "characters": ["(("]}, "spec.characters.0", "(("),
    ("Audit", {"prometheus": NO_URL}, "spec.prometheus", "xa0"),
    ("Audit", {"prometheus": "http://["}, "spec.prometheus", "http://["),
    ("Audit", {"load": {"resource": "cpu", "max": 1, "intervalSeconds": 0}}, "load.intervalSeconds", "is 0"),
    ("Audit", {"load": {"resource": "cpu", "max": 1, "follows": "heat"}}, "spec.load.follows", "heat"),
    ("ActionPlan", {"disable": [".."]}, "spec.disable.0", ".."),
    ("ActionPlan", {"moves": [MOVE | {"pod": {"name": "a%b", "uid": "u"}}]}, "spec.moves.0.pod.name", "a%b"),
    ("NodeTemplate", {"allocatable": {"pods": "many"}}, "spec.allocatable.pods", "many"),
    ("NodeTemplate", {"allocatable": {"pods": "1e30"}}, "spec.allocatable.pods", "1e30"),
    ("NodeTemplate", {"allocatable": {"cpu": "NaN"}}, "spec.allocatable.cpu", "NaN"),
    # The API server holds a whole number to a minimum that it has rounded down.
    ("PlacementQuota", {"weight": 0}, "spec.weight", "is 0"),
    ("PlacementPolicy", {"filters": [{"name": "Json", "query": "[" * 999}]}, "spec.filters.0.query", "[[["),
    (
        "PlacementPolicy",
        {"metrics": [{"name": "m", "resource": "cpu", "maxAgeSeconds": 0}]},
        "maxAge",
        "is 0",
    ),
    ("Flavor", {"extraSpecs": {"resources:VCPU": "NaN"}}, "spec.extraSpecs", "NaN"),
    ("NodeRule", {"inventories": [{"resourceClass": "CUSTOM_X", "total": "1e99"}]}, "inventories", "1e99"),
    ("NodeRule", {"traits": ["{"]}, "spec.traits", "{"),
]


@pytest.fixture(autouse=True)
def nothing_is_retried(cluster):
    log = cluster.folder.log("operator")
    before = log.stat().st_size
    yield
    lines = log.read_bytes()[before:].decode().splitlines()
    retries = ("Traceback", "kubeplace.cluster.queue", "kubeplace.operator.scaling.demand")
    assert [line for line in lines if any(words in line for words in retries)] == []


def judged(cluster, plural, name):
    """Waits for a Ready condition on the object's present spec, and returns the object."""

    def current():
        found = cluster.get(plural, name)
        return (
            condition(found, "Ready").get("observedGeneration") == found["metadata"]["generation"] and found
        )

    return until(current)


def verdict(cluster, plural, name):
    said = condition(judged(cluster, plural, name), "Ready")
    return said["status"], said["reason"], said["message"]


def last_word(cluster, kind, name):
    """A quota's status also has its usage, which is written at other times than its condition."""
    found = cluster.get(PLURALS[kind], name)
    return condition(found, "Ready") if kind == "PlacementQuota" else found["metadata"]["resourceVersion"]


def test_each_says_why_once_stops_no_other_and_recovers(cluster):
    cluster.add_nodes(node("n", 1))
    spoilt = {f"bad-{number}": case for number, case in enumerate(CASES)}
    for name, (kind, fields, _, _) in spoilt.items():
        cluster.create(resource(kind, name, **GOOD[kind] | fields))
    versions = {}
    for name, (kind, _, field, value) in spoilt.items():
        status, reason, message = verdict(cluster, PLURALS[kind], name)
        assert (status, reason, field in message, value in message) == ("False", "Invalid", True, True), (
            message
        )
        versions[name] = last_word(cluster, kind, name)

    cluster.create(*(resource(kind, "good", **spec) for kind, spec in GOOD.items()), pod("p", {MILLI: 1}))
    for kind in GOOD:
        assert verdict(cluster, PLURALS[kind], "good")[0] == "True"
    until(lambda: cluster.get("actionplans", "good")["status"]["phase"] == "Succeeded")
    cluster.bound("p")

    for name, (kind, *_) in spoilt.items():
        assert last_word(cluster, kind, name) == versions[name], name
        cluster.patch(PLURALS[kind], name, [{"op": "add", "path": "/spec", "value": GOOD[kind]}], "json")
    for name, (kind, *_) in spoilt.items():
        assert verdict(cluster, PLURALS[kind], name)[0] == "True", name
    until(lambda: {plan["status"]["phase"] for plan in cluster.list("actionplans")} == {"Succeeded"})


def test_a_request_is_checked_before_its_reservation_starts(cluster):
    later = {"start": "2999-01-01T00:00:00Z"}
    cluster.create(
        resource("Reservation", "amount", resources={"cpu": "NaN"}, **later),
        resource("Reservation", "note", resources={"cpu": 1}, annotations={SPECS: "[1]"}, **later),
        resource("Reservation", "early", resources={"cpu": 1}, start="0001-01-01T00:00:00Z"),
    )
    for name, field, value in (("amount", "spec.resources", "NaN"), ("note", "spec.annotations", "[1]")):
        _, reason, message = verdict(cluster, "reservations", name)
        assert (reason, field in message, value in message) == ("Invalid", True, True), message
    assert judged(cluster, "reservations", "early")["status"]["expires"] == "0001-01-02T00:00:00Z"


def test_a_spoilt_reservation_keeps_its_rooms_until_its_last_good_end(cluster):
    def status():
        return judged(cluster, "reservations", "r")["status"]

    cluster.add_nodes(node("n", 2))
    cluster.create(resource("Reservation", "r", selector={}, resources={GPU: 1}, count=2))
    until(lambda: status()["held"] == 2)
    cluster.patch("reservations", "r", {"spec": {"start": ZERO}})
    assert (verdict(cluster, "reservations", "r")[1], status()["held"]) == ("Invalid", 2)
    cluster.create(pod("p", {GPU: 1}))
    until(lambda: status()["taken"] == 1)

    soon = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()
    cluster.patch("reservations", "r/status", {"status": {"expires": soon}})
    cluster.patch("reservations", "r", {"spec": {"start": LAST}})
    until(lambda: len(cluster.list("allocations")) == 1)
    cluster.patch("reservations", "r", {"spec": {"start": None}})
    assert [status()[key] for key in ("phase", "held", "taken")] == ["Held", 1, 1]


def test_a_quotas_condition_and_its_usage_leave_each_other_alone(cluster):
    entry = {"resourceClass": "PGPU", "limit": 1}
    cluster.create(resource("PlacementQuota", "q", namespaces=[cluster.namespace], resources=[entry]))
    until(lambda: judged(cluster, "placementquotas", "q")["status"].get("summary"))
    cluster.patch("placementquotas", "q", {"spec": {"weight": 0}})
    spoilt = judged(cluster, "placementquotas", "q")
    assert (spoilt["status"]["summary"], condition(spoilt, "Ready")["reason"]) == ("GPUs 0/1", "Invalid")


def test_a_status_that_cannot_be_read_stops_nothing(cluster):
    cluster.create(resource("NodeRule", "r", traits=["{"]))
    judged(cluster, "noderules", "r")
    cluster.patch("noderules", "r/status", {"status": {"lastGood": {"traits": ["}"]}}})
    until(lambda: "lastGood" not in cluster.get("noderules", "r")["status"])

    moves = [MOVE | {"action": "Stop", "pod": {"name": "p", "uid": "u"}}]
    cluster.create(resource("ActionPlan", "p", goal="maintenance", moves=moves))
    judged(cluster, "actionplans", "p")
    edited = {"phase": "Running", "moves": [{"state": "Started", "since": "yesterday"}]}
    cluster.patch("actionplans", "p/status", {"status": edited})
    assert outcome(cluster, "p")["message"] == "status.moves.0.since: 'yesterday' is not a time"
    assert verdict(cluster, "actionplans", "p")[:2] == ("False", "Invalid")
