"""The chart's pods, run by a real kubelet from the Dockerfile's image."""

from tests.e2e.cluster import until
from tests.e2e.existing import run_tests
from tests.manifests import container, pod
from tests.node.machine import BUSYBOX, NAME


def sleeper(name):
    return pod(name, containers=[container({"cpu": "10m"}, image=BUSYBOX)], terminationGracePeriodSeconds=0)


def running(cluster, name):
    until(lambda: cluster.get("pods", name)["status"]["phase"] == "Running", 120)


def test_the_pods_run_place_a_pod_and_survive_the_loss_of_the_leader(system, helm, cluster):
    system.kubectl("label", "namespace", "kubeplace", "pod-security.kubernetes.io/enforce=restricted")
    helm("upgrade")
    helm("test")
    cluster.create(sleeper("first"))
    running(cluster, "first")
    assert cluster.uses("first") == {(NAME, "VCPU"): "10m"}
    for item in system.list("pods"):
        assert {status["restartCount"] for status in item["status"]["containerStatuses"]} == {0}

    holder = system.kubectl("get", "lease", "kubeplace-scheduler", "-o", "jsonpath={.spec.holderIdentity}")
    system.delete("pods", holder.partition("_")[0])
    cluster.create(sleeper("second"))
    running(cluster, "second")
    system.kubectl("label", "namespace", "kubeplace", "pod-security.kubernetes.io/enforce-")


def test_the_end_to_end_tests_pass_against_the_pods(system, helm):
    helm("upgrade", "--set=agent.enabled=false,operator.requireAgent=false")
    system.kubectl("cordon", NAME)
    done = run_tests(system.folder.kubeconfig)
    system.kubectl("uncordon", NAME)
    print(done.stdout)
    assert done.returncode == 0


def test_uninstalling_leaves_pods_running_and_nothing_blocked(system, helm, cluster):
    helm("upgrade")
    cluster.create(sleeper("p"))
    running(cluster, "p")
    helm("uninstall", "--wait")
    until(lambda: not system.list("pods"))
    running(cluster, "p")
    assert "finalizers" not in cluster.allocation("p")["metadata"]
    cluster.kubectl("delete", "namespace", cluster.namespace)
