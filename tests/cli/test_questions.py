import csv
import json
import subprocess
import sysconfig
from html.parser import HTMLParser
from pathlib import Path

import pytest
import yaml

from kubeplace.api.selectors import parse_selector, selects
from tests.manifests import GPU, MILLI, allocation, kubeplace, node, pod, provider, resource

NASTY = '=1+1</i><script>"[red]\x1b[2J'


def held(name, namespace, share, **labels):
    manifest = pod(name, {MILLI: share, "cpu": 16}, nodeName="a", labels=labels)
    manifest["metadata"]["namespace"] = namespace
    return manifest


FLEET = [
    resource("NodeRule", "all", aggregates=["all"]),
    resource("Aggregate", "all", price={"onDemand": 1}, cardPrice={"onDemand": 4}),
    node("a", 2, model="L4", labels={"pool": "x"}),
    node("b", 1, model="T4"),
    held("one", "red", 750, owner="ann"),
    held("two", "blue", 750, owner="ann"),
    pod("waits", {GPU: 2}),
]


def run(manifests, *arguments):
    done = kubeplace(*arguments, "-f", "-", stdin=json.dumps(manifests))
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_usage():
    used = yaml.safe_load(run(FLEET, "usage", "-o", "yaml", "--user-key=owner"))
    assert used["model"] == [
        {"model": "L4", "capacity": 2, "used": 1.5, "free": 0.5},
        {"model": "T4", "capacity": 1, "used": 0, "free": 1},
    ]
    assert [(row["user"], row["pods"], row["gpus"], row["cpus"]) for row in used["user"]] == [
        ("ann", 2, 1.5, 32)
    ]
    assert used["costPerHour"] == {"used": 2 * (0.75 * 4 + 0.375), "fleet": 14}
    assert 0.5 <= used["strandedGpus"] < 1.5
    assert used["waiting"] == {"pods": 1, "fitNow": 0, "fitIfPlacedByKubeplace": 0}
    for flags, namespaces in (
        (["-n", "red"], ["red"]),
        (["-l", "owner notin (ann)"], []),
        (["-A"], ["blue", "red"]),
    ):
        assert [
            row["namespace"]
            for row in json.loads(run(FLEET, "usage", "--by=namespace", "-o", "json", *flags))
        ] == namespaces
    assert "costs 6.75 an hour" in run(FLEET, "usage")


def test_tree_narrows_by_label_and_namespace():
    text = run(FLEET, "tree", "-l", "pool=x", "-n", "red", "-o", "wide")
    assert [word in text for word in ("red/one", "blue/two", "b.gpu-0", "CUSTOM_GPU_L4")] == [
        True,
        False,
        False,
        True,
    ]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_report_has_every_card_and_fetches_nothing():
    page = Page(run(FLEET, "report", "-"))
    titles = [attributes["title"] for tag, attributes in page.tags if tag == "i" and "title" in attributes]
    assert [title.partition("%")[0] for title in titles] == ["a.gpu-0: 75", "a.gpu-1: 75", "b.gpu-0: 0"]
    assert not [
        tag for tag, attributes in page.tags if tag == "script" or attributes.keys() & {"src", "href"}
    ]
    assert "default/waits" in page.text


def test_the_report_as_data_and_with_every_row():
    fleet = [*FLEET, *(pod(f"w{i}", {GPU: 2}, labels={"job": "x"}) for i in range(101))]
    for form, read in (("json", json.loads), ("yaml", yaml.safe_load)):
        found = read(run(fleet, "report", "-o", form, "-l", "!job"))
        assert ([row["pod"] for row in found["waitingPods"]], len(found["model"])) == (["default/waits"], 2)
    short, wide = (Page(run(fleet, "report", "-", *flags)).text for flags in ([], ["-o", "wide"]))
    assert (short.count("default/w"), "and 2 more" in short, wide.count("default/w")) == (100, True, 102)


@pytest.mark.parametrize("name", ["", "explain"])
def test_help_does_not_import_the_kubernetes_client(name):
    done = kubeplace(*name.split(), "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert ("Usage:" in done.stdout, "typer" in imported, "kubernetes" in imported) == (True, True, False)


@pytest.mark.parametrize("flags", [["-A"], ["-l", "a=1"]])
def test_explain_takes_a_name_or_a_choice_of_pods(flags):
    done = kubeplace("explain", "p", *flags)
    assert (done.returncode, "either a pod's name" in done.stderr) == (2, True)


def test_names_stay_text():
    card = provider("a.gpu-9", parent="a", device={"kind": "GPU", "model": NASTY})
    outside = allocation("vm", ("a.gpu-0", "PGPU", "100m"), consumer={"kind": "External", "name": NASTY})
    fleet = [node("a", 1, model=NASTY), card, outside, held("p", "red", 100, owner=NASTY)]
    for arguments in (["usage", "--user-key=owner"], ["tree"], ["tree", "-o", "wide"]):
        text = run(fleet, *arguments)
        assert ("[red]\\x1b[2J" in text, "\x1b" in text) == (True, False)
    page = Page(run(fleet, "report", "-", "--user-key=owner"))
    assert ("</i><script>" in page.text, "script" in dict(page.tags)) == (True, False)
    rows = list(csv.DictReader(run(fleet, "usage", "--csv", "--by=user", "--user-key=owner").splitlines()))
    assert "'" + NASTY.replace("\x1b", "\\x1b") in [row["user"] for row in rows]


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ("", True),
        ("a=1,b", True),
        ("a==2", False),
        ("c!=1, !c", True),
        ("a in (2, 1)", True),
        ("b notin (x)", False),
    ],
)
def test_selectors(selector, selected):
    assert selects(parse_selector(selector), {"a": "1", "b": "x"}) == selected


def test_a_bad_selector_is_named():
    assert "'a=>1' is not a selector" in kubeplace("usage", "-l", "a=>1").stderr


def test_kubectls_completion():
    program = Path(sysconfig.get_path("scripts"), "kubectl_complete-place")
    assert subprocess.check_output([program, "exp"], text=True).split() == ["explain", ":0"]
    assert subprocess.check_output([program, "fit", "--w"], text=True).split() == ["--without-node", ":0"]
