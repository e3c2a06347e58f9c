from tests.chaos.run import FailingRun, fault_run
from tests.chaos.workloads import WorkloadRun


def test_a_short_fault_run(tmp_path):
    result = fault_run(tmp_path, pods=200, kills=9)
    assert result.history.violations == []
    assert result.kills == {"extender": 6, "operator": 2, "kube-apiserver": 1}
    assert result.history.ever_bound > 25


def test_the_run_fails_without_the_verify_step(tmp_path):
    violations = fault_run(tmp_path, pods=400, kills=0, verify=False, kind=FailingRun).history.violations
    assert any("over capacity" in violation for violation in violations)


def test_a_short_fault_run_with_gangs_quotas_and_preemption(tmp_path):
    result = fault_run(tmp_path, pods=60, kills=9, kind=WorkloadRun)
    assert result.history.violations == []
    assert result.evictions > 0
    assert result.gangs.total() > 0
