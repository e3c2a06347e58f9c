import pytest

from kubeplace.workload.gangs import Gang
from kubeplace.workload.pods import read_pod
from kubeplace.workload.priority import priority_of
from tests.manifests import pod

NAME, SIZE, TIME = "kubeplace.io/gang", "kubeplace.io/gang-size", "kubeplace.io/run-time"
OLD = "pod-group.scheduling.sigs.k8s.io/"


def standing(labels=None, annotations=None, **spec):
    return priority_of(read_pod(pod(labels=labels, annotations=annotations, **spec)))


def test_the_ways_to_name_a_gang():
    assert standing().gang is None
    assert standing({NAME: "g"}, {SIZE: " 3 ", "kubeplace.io/gang-topology": "rack"}).gang == Gang(
        "g", 3, "rack"
    )
    assert standing({"scheduling.x-k8s.io/pod-group": "g"}).gang == Gang("g", 0)
    assert standing({OLD + "name": "g", OLD + "min-available": "4"}).gang == Gang("g", 4)
    assert standing({NAME: "g"}, {SIZE: "\x1c2"}).gang == Gang("g", 2)
    assert "needs the label" in standing({}, {SIZE: "2"}).gang.error


@pytest.mark.parametrize("size", [None, "", "0", "-1", "2.5", "many", "9" * 5000])
def test_a_bad_size_is_named(size):
    assert "must be a whole number" in standing({NAME: "g"}, {} if size is None else {SIZE: size}).gang.error


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90m", 5400), ("1H30M", 5400), ("2d", 172800), ("1.5h", None), ("", None)],
)
def test_run_times(text, seconds):
    found = standing(annotations={TIME: text})
    assert (found.seconds, bool(found.error)) == (seconds, seconds is None)


def test_a_deadline_stands_for_a_run_time():
    assert standing(activeDeadlineSeconds=60).seconds == 60
