import json

import yaml

from kubeplace.sandbox.control import running
from tests.e2e.cluster import Cluster
from tests.manifests import GPU, MILLI, NVIDIA, kubeplace, node, pod, resource


def deployment(replicas, limits, labels=None, **spec):
    template = {"metadata": {"labels": labels or {}}, "spec": pod(limits=limits, **spec)["spec"]}
    return {
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": replicas, "template": template},
    }


def fit(kubeconfig, manifests, *flags):
    done = kubeplace(
        "fit",
        "-f",
        "-",
        "-o",
        "json",
        f"--kubeconfig={kubeconfig}",
        *flags,
        stdin=yaml.safe_dump_all(manifests),
    )
    return done.returncode, json.loads(done.stdout)["clusters"] if done.stdout else done.stderr


def test_fit(cluster):
    def hosts(manifests, *flags):
        status, (found,) = fit(cluster.site.kubeconfig, manifests, *flags)
        return status, "".join(sorted(place["node"] for place in found["workloads"][0]["placements"]))

    cluster.add_nodes(*(node(name, 2, labels={"kubernetes.io/hostname": name}) for name in "ab"))
    cluster.create(pod("there", {GPU: 1}, nodeSelector={"kubernetes.io/hostname": "a"}))
    cluster.bound("there")
    halves = [{"kind": "Service", "metadata": {"name": "web"}}, deployment(2, {MILLI: 500})]
    assert hosts(halves) == (0, "aa")
    assert hosts(halves, "--policy=spread") == (0, "bb")
    assert fit(cluster.site.kubeconfig, halves)[1][0]["workloads"][0]["roomFor"] == 6
    assert hosts([deployment(4, {GPU: 1})]) == (1, "abb")
    assert hosts([deployment(2, {GPU: 2})], "--add-node=a") == (0, "a-new-1b")
    assert hosts([deployment(2, {GPU: 1})], "--without-node=b") == (1, "a")
    assert fit(cluster.site.kubeconfig, halves, "--without-node=a")[1][0]["displacedWithoutRoom"] == [
        f"{cluster.namespace}/there"
    ]

    term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert hosts([deployment(3, {MILLI: 100}, {"app": "x"}, affinity=apart)]) == (1, "ab")
    group = resource("ServerGroup", "g", policy="anti-affinity", domain="card")
    assert hosts([group, deployment(4, {MILLI: 100}, {"kubeplace.io/server-group": "g"})]) == (1, "abb")
    job = {
        "kind": "Job",
        "metadata": {"name": "j"},
        "spec": deployment(0, {GPU: 1})["spec"] | {"parallelism": 9, "completions": 1},
    }
    assert hosts([job]) == (0, "a")
    assert (len(cluster.list("pods")), len(cluster.list("allocations")), len(cluster.list("nodes"))) == (
        1,
        1,
        2,
    )

    for manifests, flags, words in (
        ([{"kind": "Deployment", "metadata": {"name": "x"}, "spec": {}}], [], "'template'"),
        ([deployment("two", {})], [], "whole number"),
        (halves[:1], [], "have no Pod"),
        (halves, ["--without-node=z"], "no node is named 'z'"),
        (halves, ["--policy=z"], "no PlacementPolicy or preset"),
    ):
        status, error = fit(cluster.site.kubeconfig, manifests, *flags)
        assert (status, words in error, error.count("\n")) == (2, True, 1)
    text = kubeplace(
        "fit", "-f", "-", f"--kubeconfig={cluster.site.kubeconfig}", stdin=json.dumps(deployment(1, {GPU: 3}))
    ).stdout
    assert "0 of 1 fit" in text
    assert f"ask for {GPU} 2 instead of 3" in text


def test_a_cluster_without_kubeplace_and_two_contexts(cluster, tmp_path):
    with running(tmp_path / "bare", bare=True) as folder:
        bare = Cluster(folder, "team").make_namespace()
        bare.create(*(node(name, 2, mode=None, model="L4") for name in "ab"))
        bare.create(*(pod(name, {NVIDIA: 1}, nodeName=name, schedulerName="stock") for name in "ab"))
        bare.create(pod("two", {NVIDIA: 2}, schedulerName="stock"))
        bare.kubectl("create", "clusterrole", "reader", "--verb=list", "--resource=nodes,pods")
        bare.kubectl(
            "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=team:default"
        )
        reader = f"--kubeconfig={bare.kubeconfig_as('default', tmp_path)}"
        used = json.loads(kubeplace("usage", reader, "-o", "json").stdout)
        assert (used["installed"], used["model"]) == (
            False,
            [{"model": "L4", "capacity": 4, "used": 2, "free": 2}],
        )
        assert used["waiting"] == {"pods": 1, "fitNow": 0, "fitIfPlacedByKubeplace": 1}
        assert "1 had it placed the pods" in kubeplace("report", "-", reader).stdout

        cluster.add_nodes(node("n", 2))
        configs = [
            yaml.safe_load(path.read_text()) for path in (folder.kubeconfig, cluster.folder.kubeconfig)
        ]
        both = {"apiVersion": "v1", "kind": "Config", "current-context": "0"}
        both |= {
            key: [c[key][0] | {"name": str(i)} for i, c in enumerate(configs)]
            for key in ("clusters", "users")
        }
        both["contexts"] = [
            {"name": i, "context": {"cluster": i, "user": i, "namespace": f"ns{i}"}} for i in "01"
        ]
        (tmp_path / "both").write_text(yaml.safe_dump(both))
        status, found = fit(tmp_path / "both", [deployment(1, {NVIDIA: 2})], "--context=0", "--context=1")
        assert (status, [(one["fits"], one["workloads"][0]["name"]) for one in found]) == (
            0,
            [(False, "ns0/web"), (True, "ns1/web")],
        )
