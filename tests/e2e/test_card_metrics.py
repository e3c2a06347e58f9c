"""The built-in and the documented GPU queries, on a real Prometheus that scrapes the exporter in three ways.

Each way has its own copy of one fleet, with the way's name before the name of each node and pod.
"""

import asyncio
import subprocess
from contextlib import ExitStack
from functools import partial

import aiohttp
import pytest

from kubeplace.advisor.card_map import Cards
from kubeplace.api.policy_kinds import MetricEntry
from kubeplace.api.schema import read_spec
from kubeplace.cluster.auditing import QUERIES, read_pod_metric
from kubeplace.cluster.measuring import of_nodes
from kubeplace.cluster.visibility import Question
from kubeplace.console.card_use import CardMeter
from kubeplace.scheduling.snapshot import Snapshot
from tests import dra
from tests.e2e import dcgm
from tests.e2e.cluster import until
from tests.e2e.prometheus import job, result, running, serving
from tests.manifests import GPU, NVIDIA, allocation, node, report
from tests.planning import clusters

WAYS = {
    "renamed": {"labels": dcgm.TARGET},
    "honoured": {"labels": dcgm.TARGET, "honor_labels": True},
    # No target labels, and an older exporter.
    "bare": {},
}
UTIL, USED, TENSOR = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"
SLICED = {"nvidia.com/gpu.replicas": "2", "nvidia.com/gpu.sharing-strategy": "time-slicing"}


class Fleet:
    """The cluster's objects, and what the exporters and the agents say of them."""

    def __init__(self, way):
        self.way, self.objects, self.exported, self.of_agents = way, [], [], []
        self.line = partial(dcgm.line, host_label="Hostname" if way == "bare" else "hostname")
        for add in (self.managed, self.mig, self.vendor, self.time_sliced, self.by_process, self.by_dra):
            add(f"{way}-{add.__name__.replace('_', '-')}")

    def card(self, host, index, util, used, pod=None, **labels):
        values = {UTIL: util, USED: used, TENSOR: util / 200, "DCGM_FI_DEV_GPU_TEMP": 40 + index}
        pod = pod and f"{self.way}-{pod}"
        self.exported += [self.line(name, host, index, one, pod, **labels) for name, one in values.items()]

    def claimed(self, name, host, *cards, **more):
        self.objects += clusters.running(f"{self.way}-{name}", host, *cards, **more)
        return self.objects[-1]

    def bound(self, name, host, limits, **more):
        self.objects.append(clusters.waiting(f"{self.way}-{name}", limits, nodeName=host, **more))

    def managed(self, host):
        self.objects += [node(host), report(host, dcgm.cards(host, 5))]
        for index, util in enumerate((80, 40, 90, 30, 10)):
            self.card(host, index, util, 1000 * (index + 1))
        self.claimed("two-cards", host, 0, 1)
        for name, mib in (("share-a", 2500), ("share-b", 400)):
            self.claimed(name, host, 2, milli=500)
            labels = f'card="{host}.gpu-2",UUID="GPU-{host}-2",holder_namespace="default"'
            labels += f',holder_pod="{self.way}-{name}"'
            self.of_agents += [
                f"kubeplace_card_holder{{{labels}}} 1\n",
                f"kubeplace_card_memory_used_bytes{{{labels}}} {mib * 2**20}\n",
            ]
        self.claimed("unmeasured-share", host, 3, milli=500)
        self.claimed("guessed", host, 4)["metadata"]["labels"] = {"kubeplace.io/unconfirmed": "true"}

    def mig(self, host):
        slices = [{"index": at, "id": f"MIG-{host}-{at}", "gpuInstance": at + 1} for at in range(2)]
        self.objects += [node(host), report(host, dcgm.cards(host, 1, partitioned=True, slices=slices))]
        self.card(host, 0, 0, 700, instance=1)
        self.card(host, 0, 0, 900, instance=2)
        name = f"{self.way}-instance"
        self.bound("instance", host, {GPU: 1})
        consumer = {"kind": "Pod", "name": name, "uid": name}
        self.objects.append(
            allocation(name, (f"{host}.gpu-0.slice-1", "PGPU", 1), consumer=consumer, nodeName=host)
        )

    def vendor(self, host):
        """No agent reports holders, and the plugin gave the pod another card than its Allocation has."""
        cards = dcgm.cards(host, 3, resources=[NVIDIA])
        self.objects += [node(host, 3, mode="vendor"), report(host, cards)]
        self.claimed("vendors", host, 0)
        self.card(host, 0, 0, 0)
        self.card(host, 1, 60, 6000, "vendors")
        self.bound("vendors-instance", host, {NVIDIA: 1})
        self.card(host, 2, 0, 300, "vendors-instance", instance=1)
        self.card(host, 2, 0, 5, instance=2)

    def time_sliced(self, host):
        """The exporter names one pod of a card. Only the first node has an agent, which knows the other."""
        holders = [
            {"namespace": "default", "podUid": f"{self.way}-{name}", "container": "main"}
            | {"devices": [f"GPU-{host}-0"]}
            for name in ("named", "unnamed")
        ]
        self.objects.append(report(host, dcgm.cards(host, 1, replicas=2), holders=holders))
        for where, suffix in ((host, ""), (f"{host}-alone", "-no-agent")):
            self.objects.append(node(where, 1, mode="vendor", labels=SLICED, resources={NVIDIA: "2"}))
            self.bound(f"named{suffix}", where, {NVIDIA: 1})
            self.bound(f"unnamed{suffix}", where, {NVIDIA: 1})
            self.card(where, 0, 70, 7000, f"named{suffix}")

    def by_process(self, host):
        """With KUBERNETES_VIRTUAL_GPUS, two metrics have the card's series and each pod's own."""
        self.objects.append(node(host, 2, mode="vendor", labels=SLICED, resources={NVIDIA: "4"}))
        self.exported += [self.line(UTIL, host, 0, 50), self.line(USED, host, 0, 5000)]
        for replica, (name, util, used) in enumerate((("busy", 45, 4000), ("quiet", 5, 800))):
            self.bound(name, host, {NVIDIA: 1})
            line = partial(self.line, host=host, index=0, pod=f"{self.way}-{name}", vgpu=replica)
            self.exported += [
                line(UTIL, value=util, pod_uid=f"{self.way}-{name}"),
                line(USED, value=used, pod_uid=f"{self.way}-{name}"),
                line(TENSOR, value=0.25),
                line("DCGM_FI_DEV_GPU_TEMP", value=40),
            ]
        self.card(host, 1, 0, 0)

    def by_dra(self, host):
        """The exporter names no pod, as it does not follow ResourceClaims by default."""
        self.objects += dra.dra_node(host)
        for index, names in enumerate((["claims"], ["joint-a", "joint-b"])):
            claim, users = f"{host}-{index}", [f"{self.way}-{name}" for name in names]
            self.objects.append(dra.allocated(dra.claim(claim), host, f"gpu-{index}", users=users))
            for name in names:
                self.bound(name, host, {}, resourceClaims=[{"name": "c", "resourceClaimName": claim}])
            self.card(host, index, 20 + index, 2000)


@pytest.fixture(scope="module")
def fleets():
    return {way: Fleet(way) for way in WAYS}


@pytest.fixture(scope="module")
def world(fleets):
    exporter = clusters.waiting(dcgm.TARGET["pod"], {}, nodeName="renamed-managed")
    exporter["metadata"]["namespace"] = dcgm.TARGET["namespace"]
    snapshot = Snapshot([exporter, *(one for fleet in fleets.values() for one in fleet.objects)])
    assert not snapshot.problems
    return snapshot


@pytest.fixture(scope="module")
def url(fleets, tmp_path_factory):
    pages = {f"/{way}": "".join(fleet.exported) for way, fleet in fleets.items()}
    pages["/metrics"] = "".join(line for fleet in fleets.values() for line in fleet.of_agents)
    with serving(lambda path: (200, pages[path])) as exporter, ExitStack() as stack:

        def launch(arguments):
            process = stack.enter_context(subprocess.Popen(arguments, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)

        jobs = [job(exporter, way, metrics_path=f"/{way}", **settings) for way, settings in WAYS.items()]
        jobs.append(job(exporter, "agents", labels={"namespace": "kubeplace", "pod": "kubeplace-agent-x"}))
        _, address = running(jobs, launch, tmp_path_factory.mktemp("prometheus"))
        until(lambda: len(result(address, "up == 1")) == len(jobs))
        yield address


def asked(question):
    async def ask():
        async with aiohttp.ClientSession() as session:
            return await question(session)

    return asyncio.run(ask())


def of_pods(url, world, query):
    return asked(lambda session: read_pod_metric(session, url, query, world))


def of_hosts(url, entry):
    metric = read_spec(MetricEntry, {"name": "load", **entry, "prometheus": url})
    return asked(lambda session: of_nodes(None, session, None, metric))


def in_each_way(values, prefix="default/"):
    return {f"{prefix}{way}-{name}": value for way in WAYS for name, value in values.items()}


def test_prometheus_gives_the_exporters_own_pod_where_it_does_not_honour_labels(url):
    (series,) = result(url, f'{UTIL}{{exported_pod="renamed-vendors"}}')
    assert series["metric"]["pod"] == dcgm.TARGET["pod"]


def test_a_pods_utilisation_is_its_own_or_else_that_of_its_cards(url, world):
    assert of_pods(url, world, QUERIES["gpu_util"]) == in_each_way(
        {"two-cards": 60, "share-a": 90, "share-b": 90, "unmeasured-share": 30}
        | {"vendors": 60, "named": 70, "unnamed": 70, "named-no-agent": 70, "busy": 45, "quiet": 5}
        | {"claims": 20, "joint-a": 21, "joint-b": 21}
    )


def test_no_pod_is_charged_with_the_memory_of_others_on_its_card(url, world):
    assert of_pods(url, world, QUERIES["gpu.memory.usage"]) == in_each_way(
        {"two-cards": 3000, "share-a": 2500, "share-b": 400, "instance": 900}
        | {"vendors": 6000, "vendors-instance": 300, "busy": 4000, "quiet": 800, "claims": 2000}
    )


def test_the_documented_pod_metric_goes_to_the_holders_of_each_card(url, world):
    (query,) = dcgm.example("characters.md")["podMetrics"].values()
    joined = {"two-cards": 30, "share-a": 45, "share-b": 45, "unmeasured-share": 15, "instance": 0}
    joined |= {"named": 35, "unnamed": 35, "claims": 10, "joint-a": 10.5, "joint-b": 10.5}
    named = {"vendors": 30, "vendors-instance": 0, "named-no-agent": 35, "busy": 25, "quiet": 25}
    expected = in_each_way(joined) | {f"default/renamed-{name}": value for name, value in named.items()}
    assert of_pods(url, world, query) == pytest.approx(expected)


def test_a_query_by_namespace_and_pod_is_taken_at_its_word(url, world):
    query = f'{UTIL}{{pod="honoured-vendors"}}'
    assert of_pods(url, world, query) == {"default/honoured-vendors": 60}


def test_the_documented_node_metrics_take_both_spellings_and_count_a_card_once(url):
    hosts = {"managed": (44, 50), "vendor": (42, 30), "by-process": (41, 25), "by-dra": (41, 20.5)}
    hosts |= {"time-sliced": (40, 70), "time-sliced-alone": (40, 70)}
    heat = of_hosts(url, dcgm.example("policy.md")["metrics"][1])
    assert heat == in_each_way({host: values[0] for host, values in hosts.items()} | {"mig": 40}, "")
    load = of_hosts(url, dcgm.example("audits.md")["load"])
    assert load == pytest.approx(in_each_way({host: values[1] for host, values in hosts.items()}, ""))


def test_a_series_own_node_label_comes_before_its_hostname(url):
    query = f'max by (UUID, hostname) ({UTIL}{{UUID="GPU-renamed-managed-0"}})'
    assert of_hosts(url, {"query": query, "nodeLabel": "UUID"}) == {"GPU-renamed-managed-0": 80}
    assert of_hosts(url, {"query": query, "nodeLabel": "Hostname"}) == {"renamed-managed": 80}


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (f"avg by (node) ({UTIL})", "one has no label node"),
        (f'{UTIL}{{hostname="renamed-managed"}}', "several for .renamed-managed"),
    ],
)
def test_a_query_that_is_not_by_node_is_refused_with_the_cause(url, query, cause):
    with pytest.raises(ValueError, match=cause):
        of_hosts(url, {"query": query})


def test_the_join_to_the_agents_holders_survives_several_series_for_a_card(url):
    joined = result(url, dcgm.block("agent.md"))
    found = {one["metric"]["holder_pod"]: float(one["value"][1]) for one in joined}
    assert found == in_each_way({"share-a": 90, "share-b": 90}, "")


@pytest.mark.parametrize("way", WAYS)
def test_the_console_shows_what_each_card_really_does(url, world, way):
    use = asked(CardMeter(url, lambda: True)._measure)
    nodes = Cards(world, use).view(Question("cards"))["nodes"]
    cards = {card["name"]: card for node in nodes for card in node["cards"]}
    expected = {
        "managed.gpu-2": (90, 3000),
        "mig.gpu-0": (None, 1600),
        "time-sliced-alone.gpu-0": (70, 7000),
        "by-process.gpu-0": (50, 5000),
        "by-dra.gpu-1": (21, 2000),
    }
    figures = {
        name: tuple(map(cards[f"{way}-{name}"].get, ("busyPercent", "memoryUsedMib"))) for name in expected
    }
    assert figures == expected
