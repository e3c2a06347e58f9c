"""candidates.json holds what the real Placement 16.0.0 answered on generated fleets."""

import json
from pathlib import Path

import pytest

from kubeplace.cli.ledger import allocation_request
from kubeplace.placement.candidates import candidates
from kubeplace.placement.query import parse_query
from kubeplace.state.manifests import load

FLEETS = json.loads(Path(__file__).with_name("candidates.json").read_text())


def canonical(requests):
    return sorted(json.dumps(request, sort_keys=True) for request in requests)


def test_all_cases_are_there():
    assert sum(len(fleet["cases"]) for fleet in FLEETS) == 472


@pytest.mark.parametrize("fleet", FLEETS)
def test_same_answers_as_placement(fleet):
    mirror, problems = load(fleet["manifests"]["items"])
    assert not problems
    for case in fleet["cases"]:
        found = candidates(mirror.ledger, parse_query(case["query"]).request)
        assert canonical(map(allocation_request, found)) == canonical(case["allocation_requests"]), case[
            "query"
        ]
