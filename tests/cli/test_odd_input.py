import asyncio
import json
from unittest.mock import AsyncMock

import pytest

from kubeplace.advisor.fit import what_if
from kubeplace.cli import questions
from kubeplace.placement.errors import InputError
from kubeplace.state.manifests import parse_manifests
from tests.discovery.machines import dra_device, resource_slice
from tests.manifests import GPU, kubeplace, node, pod

FROM_A_CHART = """
kind: Deployment
metadata: {name: web, namespace: null, creationTimestamp: null}
spec:
  replicas:
  template:
    metadata:
      annotations: {released: 2024-01-01}
    spec:
      affinity:
      containers:
      - {name: a, resources: null}
      - {name: b, env: [{name: DAY, value: 2024-01-01}], resources: {requests: null, limits: {cpu: 100}}}
"""


def fit(given):
    return json.loads(json.dumps(what_if([node("a", 1), node("b")], given, "team", (), (), "")))["workloads"][
        0
    ]


def test_nulls_and_dates_are_read_as_kubectl_reads_them():
    found = fit(parse_manifests(FROM_A_CHART))
    assert (found["name"], found["wanted"]) == ("team/web", 1)
    assert found["advice"][0]["text"] == "ask for b's cpu 64 instead of 100"


def test_broken_objects_are_named_beside_the_answer():
    objects = [node("a") | {"status": None}, pod(), {"a": 1}, 3, {"kind": "Pod", "metadata": {"name": "x"}}]
    for command in (["usage"], ["report", "-"]):
        done = kubeplace(*command, "-f", "-", stdin=json.dumps(objects))
        assert (done.returncode, "object 3 has no kind" in done.stderr) == (2, True)
        assert "Of 2 waiting pods" in done.stdout


def test_only_the_waiting_pods_that_were_asked_about_are_said_to_fit():
    objects = [node("a"), pod("mine", labels={"app": "x"}), pod("theirs")]
    used = json.loads(
        kubeplace("usage", "-l", "app=x", "-o", "json", "-f", "-", stdin=json.dumps(objects)).stdout
    )
    assert used["waiting"] == {"pods": 1, "fitNow": 1, "fitIfPlacedByKubeplace": 1}


def test_a_port_on_the_hosts_network_is_a_host_port():
    manifest = pod(hostNetwork=True)
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80}]
    assert fit([manifest])["roomFor"] == 2


def test_fit_names_the_volumes_that_it_did_not_check_and_the_resource_that_lacks():
    template = pod(limits={"cpu": 1, "kubeplace.io/gpu": 1, "rdma/hca": 1, "hugepages-2Mi": "1Gi"})
    spec = {"template": template, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    found = fit([{"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}])
    assert found["unchecked"] == ["volumes"]
    assert found["funnel"][0]["reason"].startswith("Not enough hugepages-2Mi: the pod asks for 1Gi")


@pytest.mark.parametrize(("spec", "words"), [({"nodeName": "a"}, "on a"), ({}, "without a node")])
def test_explain_says_that_a_pod_has_ended(spec, words, monkeypatch, capsys):
    client = AsyncMock()
    client.get.return_value = pod(**spec) | {"status": {"phase": "Failed"}}
    monkeypatch.setattr(questions, "with_cluster", lambda _, __, ask: asyncio.run(ask(client)))
    questions.explain("default/p")
    assert f"default/p has ended (Failed) {words}." in capsys.readouterr().out


def test_a_cells_scheduler_serves_only_its_nodes():
    nodes = [node(name, labels={"kubeplace.io/cell": name}) for name in "ab"]
    rooms = [
        what_if(nodes, [pod(schedulerName=name)], "team", (), (), "")["workloads"][0]["roomFor"]
        for name in ("kubeplace", "kubeplace-b")
    ]
    assert rooms == [220, 110]


def test_an_added_node_has_the_cards_of_the_originals_resource_slices():
    objects = [node("a"), resource_slice("a", dra_device("gpu-0"), name="a-gpus")]
    found = what_if(objects, [pod(limits={GPU: 1})], "team", (), ["a"], "")
    assert found["workloads"][0]["roomFor"] == 2


def test_tree_is_drawn_in_ascii_in_the_c_locale():
    host = json.dumps(node("n", 2, model="T4"))
    done = kubeplace("tree", "-f", "-", env={"LC_ALL": "C", "PYTHONUTF8": "0"}, stdin=host)
    assert done.returncode == 0
    assert "`- n.gpu-1  T4  PGPU .......... 0/1" in done.stdout


def test_tree_shows_pods_that_ask_for_more_than_any_amount():
    greedy = [pod(name, {"cpu": "1E"}, nodeName="n") for name in "ab"]
    assert kubeplace("tree", "-f", "-", stdin=json.dumps([node("n"), *greedy])).returncode == 0


def test_an_empty_file_beside_others_is_named(tmp_path):
    (tmp_path / "pods.yaml").touch()
    done = kubeplace("usage", "-f", "-", "-f", tmp_path / "pods.yaml", stdin=json.dumps(node("n")))
    assert (done.returncode, done.stderr) == (0, f"There are no manifests in {tmp_path}/pods.yaml.\n")


def test_fit_does_not_pass_over_a_workload_whose_kind_is_in_the_wrong_case():
    with pytest.raises(InputError, match="object 2 has the kind 'pod'; write Pod"):
        fit([pod(), pod("huge", {GPU: 9}) | {"kind": "pod"}])
