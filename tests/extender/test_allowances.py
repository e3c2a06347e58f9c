from kubeplace.api.needs import Needs
from kubeplace.extender.allowances import FREE_SECONDS, Allowances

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
