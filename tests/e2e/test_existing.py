from tests.e2e.existing import run_tests
from tests.manifests import node

TESTS = "tests/e2e/test_faults.py", "-k", "below_its_usage or without_kubeplace"


def test_the_tests_borrow_a_cluster_only_if_it_is_cordoned_and_leave_its_nodes(cluster):
    cluster.add_nodes(node("theirs", 1))
    assert "every node cordoned" in run_tests(cluster.folder.kubeconfig, *TESTS).stdout
    cluster.kubectl("cordon", "theirs")
    before = [provider["metadata"]["uid"] for provider in cluster.list("resourceproviders")]
    assert "1 passed, 1 skipped" in run_tests(cluster.folder.kubeconfig, *TESTS).stdout
    assert [provider["metadata"]["uid"] for provider in cluster.list("resourceproviders")] == before
