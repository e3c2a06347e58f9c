import pytest

from kubeplace.api.policy_kinds import RuleSpec
from kubeplace.api.schema import read_spec, reading
from kubeplace.cluster.auditing import _touched
from kubeplace.cluster.clock import now, read_stamp
from kubeplace.discovery.node_rules import ruled
from kubeplace.discovery.nodes import read_node
from kubeplace.operator.conditions import attempt, validity
from kubeplace.operator.optimising.audits import _due
from kubeplace.placement.forest import Fault
from kubeplace.placement.names import DISABLED
from tests.manifests import node

NO_TIMES = ["", "soon", "2030-01-01T00:00:00", "0000-01-01T00:00:00Z", "9999-12-31T23:59:59-23:00"]


def test_any_exception_is_a_fault_that_names_the_field_and_the_value():
    def read(spec):
        with reading("spec.count", spec["count"]):
            return 1 // spec["count"]

    assert attempt(read, {"count": 1}) == 1
    message = attempt(read, {"count": 0}).message
    assert (message.startswith("spec.count: ZeroDivisionError"), message.endswith("(it is 0)")) == (
        True,
        True,
    )
    assert attempt(read, {}) == Fault("Invalid", "KeyError: 'count'")


def test_the_conditions_of_others_stay():
    theirs = {"type": "Other", "status": "True", "lastTransitionTime": "then"}
    manifest = {"metadata": {"generation": 1}, "status": {"conditions": [theirs]}}
    ours, other = validity(Fault("Invalid", "why"), manifest)
    assert (ours["type"], ours["status"], other) == ("Ready", "False", theirs)


@pytest.mark.parametrize("text", NO_TIMES)
def test_a_time_in_a_status_that_cannot_be_read_counts_as_absent(text):
    assert read_stamp(text) is None
    failed = {"observedGeneration": 1, "reason": "Failed"}
    status = {"conditions": [failed], "lastRun": text, "nextRun": text}
    audit = {"metadata": {"generation": 1}, "status": status}
    assert _due(audit | {"spec": {}}) <= now() < _due(audit | {"spec": {"schedule": "0 0 29 2 *"}})
    plan = {"spec": {"moves": [{"to": {"nodeName": "n"}}]}, "status": {"moves": [{"since": text}]}}
    assert list(_touched([plan], now())) == []


def test_a_node_with_more_aggregates_than_can_be_stored_is_taken_out_of_service():
    rules = {
        f"r{rule}": read_spec(RuleSpec, {"aggregates": [f"a{rule}-{number}" for number in range(64)]})
        for rule in range(9)
    }
    found = ruled(read_node(node("n")), {}, rules)
    assert DISABLED in found.manifests[-1]["spec"]["traits"]
    assert "aggregates" not in found.manifests[-1]["spec"]
    assert "more than 512" in found.troubles["n"].message
