"""A slip in a manifest is put right, and not taken for a wish to do without."""

from datetime import UTC, datetime

import pytest

from kubeplace.advisor.explain import pending
from kubeplace.advisor.fit import what_if
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import MILLI, node, pod
from tests.planning.clusters import waiting


def explained(waiter, **more):
    return pending(Snapshot([node("a", 1), waiter]), waiter, **more)


@pytest.mark.parametrize(
    ("limits", "annotations", "advice"),
    [
        ({"kubeplace.io/gpu-mili": 100}, {}, f"write {MILLI} instead of kubeplace.io/gpu-mili"),
        ({"cpu": 1}, {MILLI: "100"}, f"write the resource {MILLI} instead of the annotation {MILLI}"),
    ],
)
def test_the_first_advice_is_the_right_spelling(limits, annotations, advice):
    first = explained(waiting("p", limits, annotations=annotations))["advice"][0]
    assert first["text"] == advice
    assert str(first["pod"]["spec"]["containers"][0]["resources"]["limits"][MILLI]) == "100"


@pytest.mark.parametrize(("scheduler", "starts"), [("kubeplace", True), ("kubeplce", False)])
def test_a_pod_for_a_scheduler_that_nobody_knows_gets_no_start_time(scheduler, starts):
    waiter = waiting("p", {MILLI: 100}, schedulerName=scheduler)
    assert bool(explained(waiter, starts={"default/p": datetime.now(UTC)})["expectedStart"]) == starts


def test_fit_names_a_forgotten_scheduler():
    forgetful = pod(limits={MILLI: 100}, schedulerName="default-scheduler")
    (result,) = what_if([node("a", 1)], [forgetful], "default", [], [], "")["workloads"]
    assert result["ignored"] == [
        f"It has {MILLI}, but its scheduler is default-scheduler: set schedulerName: kubeplace"
    ]


def notes_of_fit(manifest, *running):
    (result,) = what_if([node("a", 1), *running], [manifest], "default", [], [], "")["workloads"]
    return result.get("ignored", [])


def test_fit_doubts_a_scheduler_that_has_decided_on_no_pod():
    mistyped = pod(limits={MILLI: 100}, schedulerName="kubplace")
    assert notes_of_fit(mistyped) == [
        "Nothing shows that a scheduler named 'kubplace' runs: check its schedulerName"
    ]
    assert notes_of_fit(mistyped, pod("other", schedulerName="kubplace", nodeName="a")) == []


@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"resources": {"limit": {MILLI: 100}}}, "resources.limit"),
        ({"resources": {MILLI: 100}}, f"resources.{MILLI}"),
        ({"resource": {"limits": {MILLI: 100}}}, "resource"),
        ({"Resources": {"limits": {MILLI: 100}}}, "Resources"),
        ({"limits": {MILLI: 100}}, "limits"),
    ],
)
def test_fit_names_amounts_that_are_in_the_wrong_place(fields, key):
    usual = {"name": "main", "image": "pause", "resizePolicy": [], "restartPolicy": "Always", "ports": []}
    assert notes_of_fit(pod(containers=[usual | fields])) == [
        f"A container's '{key}' is ignored: amounts go in resources.limits or .requests"
    ]
