from kubeplace.scheduling.allowances import FREE_SECONDS, Allowances
from kubeplace.workload.needs import Needs, needs_of
from kubeplace.workload.pods import read_pod
from tests.manifests import GPU, MILLI, container, pod

ELABORATE = Needs(elaborate=True)


class Time:
    now = worked = 0.0

    def __init__(self):
        self.allowances = Allowances(lambda: self.now, lambda: self.worked)

    def spend(self, seconds, needs=ELABORATE):
        with self.allowances.charging("busy", needs):
            self.now += seconds
            self.worked += seconds


def test_a_namespace_gets_a_second_and_then_a_tenth_of_the_time():
    time = Time()
    while time.now < 100:
        if time.allowances.is_spent("busy"):
            assert not time.allowances.is_spent("other")
            time.now += 0.01
        else:
            time.spend(0.3)
    assert 11 < time.worked < 11.6


def test_plain_pods_and_quick_decisions_cost_nothing():
    time = Time()
    time.spend(60, Needs())
    for _ in range(10_000):
        time.spend(FREE_SECONDS * 0.9)
    assert not time.allowances.is_spent("busy")


def test_a_namespace_is_not_charged_for_anothers_pod_that_is_looked_at_in_its_turn():
    time = Time()
    with time.allowances.charging("other", ELABORATE):
        time.spend(5)
    assert (time.allowances.is_spent("busy"), time.allowances.is_spent("other")) == (True, False)


def test_a_pod_with_several_containers_that_ask_for_cards_is_elaborate():
    def is_elaborate(count):
        containers = [container({GPU: 7, MILLI: 115 + at}, f"c{at}") for at in range(count)]
        return needs_of(read_pod(pod(containers=containers))).elaborate

    assert (is_elaborate(2), is_elaborate(3)) == (False, True)
