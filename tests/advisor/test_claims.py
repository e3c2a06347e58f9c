"""The advisor's answers for pods with ResourceClaims, from manifests alone."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from kubeplace.advisor import rights, wording
from kubeplace.advisor.dra_doctor import of_dra
from kubeplace.advisor.explain import pending
from kubeplace.advisor.fit import altered, what_if
from kubeplace.advisor.forecast import forecast
from kubeplace.advisor.page import page
from kubeplace.advisor.usage import usage
from kubeplace.cli.demo_dra import machine
from kubeplace.scheduling.snapshot import Snapshot, name_of
from kubeplace.state.manifests import parse_manifests
from tests.dra import (
    NIC,
    allocated,
    ask,
    claim,
    claiming,
    classes,
    device,
    device_class,
    dra_node,
    gpu,
    mig_node,
    profile,
    resource_slice,
    shareable_gpu,
    template,
    using,
)
from tests.manifests import GPU, MILLI, NVIDIA, SPECS, kubeplace, node, pod

FACT = "device.attributes['gpu.nvidia.com']"
TAINT = {"taints": [{"key": "hot", "effect": "NoSchedule"}]}
NICS = resource_slice("n", [device(f"vf-{at}") for at in range(40)], NIC)


def running(name, host, *devices, scheduler="default-scheduler", wants=None, **fields):
    """A claim that is allocated, and its pod."""
    user = using(name, nodeName=host, schedulerName=scheduler, **fields)
    user["metadata"]["uid"] = name
    return [allocated(claim(name, wants or ask(count=len(devices))), host, *devices, users=[name]), user]


def world_of(*objects):
    world = Snapshot([*classes(), *objects], strict=True)
    assert world.problems == []
    return world


def explained(*objects):
    world = world_of(*objects)
    return pending(world, world.pods["default/p"])


def run(tmp_path, objects, *arguments):
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps([*classes(), *objects]))))
    done = kubeplace(*arguments, "-f", tmp_path / "all.yaml")
    assert done.returncode == 0, done.stderr
    return done.stdout


def with_cards(*cards):
    return [resource_slice("n", cards), node("n", mode=None)]


# By the rule that refuses it: the cluster with the pod p, and what the first or the second advice says.
CASES = {
    "TooFewDevices": ([*dra_node("n"), *claiming("p", ask(count=5))], "r0's count 2 instead of 5"),
    "TooFewDevices, by a selector": (
        [
            *dra_node("n"),
            template("t", ask("gpu", f"{FACT}.productName == 'T4'")),
            using("p", "t", of_template=True),
        ],
        "in the ResourceClaimTemplate t, drop the selector",
    ),
    "TooFewDevices, by a taint": (
        [*with_cards(gpu("n", 0, **TAINT)), *claiming("p")],
        "tolerate the taint hot",
    ),
    "TooManyDevices": (
        [NICS, node("n"), *claiming("p", ask("nic", count=30), ask("nic", count=3))],
        "r0's count 29 instead of 30",
    ),
    "SelectorFails": (
        [*dra_node("n"), *claiming("p", ask("gpu", f"{FACT}.colour == 'red'"))],
        "drop the selector",
    ),
    "Unreadable": ([*dra_node("n"), *claiming("p", ask("gpu", "device.("))], "drop the selector `device.(`"),
    "DevicesInUse": (
        [*dra_node("n", 1), *running("old", "n", "gpu-0"), *claiming("p")],
        "wait for default/old to",
    ),
    "DevicesInUse, by a claim alone": (
        [*dra_node("n", 1), allocated(claim("old"), "n", "gpu-0"), *claiming("p")],
        "wait for resourceclaim/default/old to",
    ),
    "DevicesInUse, by a partition": (
        [
            *mig_node("n"),
            *running("in-the-way", "n", "gpu-0-mig-1g-0"),
            *running("beside", "n", "gpu-0-mig-1g-6"),
            *claiming("p", profile("4g")),
        ],
        "wait for default/in-the-way to",
    ),
    "TooFewDevices, by capacity": (
        [*dra_node("n", 1, make=shareable_gpu), *claiming("p", ask(capacity={"memory": "100Gi"}))],
        "r0's memory 80Gi instead of 100Gi",
    ),
    "NoDeviceCombination": (
        [
            *dra_node("n"),
            *claiming(
                "p", ask(count=2), devices={"constraints": [{"matchAttribute": "gpu.nvidia.com/uuid"}]}
            ),
        ],
        "r0's count 1 instead of 2",
    ),
    "OnlyByClaim": ([*dra_node("n"), pod(limits={NVIDIA: 1})], f"do without {NVIDIA}"),
    "NoSuchShare": (
        [*dra_node("n"), device_class("plain", extendedResourceName=NVIDIA), pod(limits={MILLI: 500})],
        f"1 instead of {MILLI}",
    ),
    "StaleResource": (
        [
            *dra_node("n", resources={NVIDIA: "0"}),
            device_class("plain", extendedResourceName=NVIDIA),
            pod(limits={NVIDIA: 1}),
        ],
        GPU,
    ),
    "Unmappable": (
        [
            *dra_node("n"),
            device_class("plain", extendedResourceName=NVIDIA),
            pod(annotations={SPECS: "resources:PGPU: 1"}),
        ],
        "do without resources:PGPU",
    ),
    "AllocatedElsewhere": (
        [
            *dra_node("n"),
            *dra_node("m"),
            allocated(claim("p"), "m", "gpu-0"),
            using("p", nodeSelector={"a": "b"}),
        ],
        "drop a from the nodeSelector",
    ),
}
CASES["AllocatedElsewhere"][0][1]["metadata"]["labels"]["a"] = "b"


def followed(objects, advice):
    if "waitFor" in advice:
        ended = [name.removeprefix("resourceclaim/") for name in advice["waitFor"]]
        return [item for item in objects if name_of(item) not in ended]
    changed = advice.get("claim") or advice["pod"]
    return [
        changed if (one["kind"], name_of(one)) == (changed["kind"], name_of(changed)) else one
        for one in objects
    ]


@pytest.mark.parametrize("rule", CASES)
def test_following_the_advice_makes_the_pod_fit(rule):
    objects, words = CASES[rule]
    found = explained(*objects)
    assert found["funnel"][-1]["rule"] == rule.partition(",")[0]
    advice = next(one for one in found["advice"][:2] if words in one["text"])
    assert all(one.get("action") != "manage" for one in found["advice"])
    assert explained(*followed(objects, advice))["fitsOn"] == 1


def test_a_shared_claim_is_freed_only_by_all_of_its_pods():
    objects = [*dra_node("n", 1), *running("a", "n", "gpu-0"), using("b", "a", nodeName="n"), *claiming("p")]
    assert [one["waitFor"] for one in explained(*objects)["advice"]] == [["default/a", "default/b"]]


def test_each_condition_is_told_with_the_devices_that_it_removed():
    cards = [
        gpu("n", 0, {"productName": "T4"}),
        gpu("n", 1, memory="40Gi"),
        gpu("n", 2, **TAINT),
        gpu("n", 3, bindingConditions=["ready"]),
        *(gpu("n", index) for index in (4, 5, 6)),
    ]
    selector = f"{FACT}.productName == 'H100'"
    cordoned = dra_node("cordoned")
    cordoned[1]["spec"] = {"unschedulable": True}
    found = explained(
        *with_cards(*cards),
        NICS,
        *cordoned,
        *running("old", "n", "gpu-4"),
        *claiming("p", ask("gpu", selector, capacity={"memory": "80Gi"}, count=3)),
    )
    (request,) = found["deviceRequests"]
    assert (request["wanted"], request["devices"], request["free"]) == (3, 47, 2)
    removed = {step["rule"]: step["removed"] for step in request["funnel"]}
    assert removed == {"DeviceClass": 40, "Selector": 1, "Capacity": 1, "Taint": 1, "Unusable": 1, "InUse": 1}
    text = "\n".join(wording.pending(found, wide=False))
    assert f"pass the selector `{selector}`" in text
    assert "bindingConditions" in text


def test_a_selectors_error_comes_with_its_expression():
    step = explained(*CASES["SelectorFails"][0])["deviceRequests"][0]["funnel"][1]
    assert (step["expression"], step["removed"]) == (f"{FACT}.colour == 'red'", 2)
    assert "colour" in step["error"]


def test_a_pool_of_no_one_node_counts_once_and_each_alternative_is_told():
    pool = resource_slice(None, [device("a"), device("b")], NIC, "fabric", allNodes=True)
    alternatives = [ask("nic", name="many", count=3), ask(name="card")]
    found = explained(pool, node("a"), node("b"), *claiming("p", alternatives))
    counts = [(one["request"], one["devices"], one["free"]) for one in found["deviceRequests"]]
    assert counts == [("r0/many", 2, 2), ("r0/card", 2, 0)]


def test_a_resource_that_a_class_stands_behind_is_not_unknown():
    backing = device_class("vf", f"device.driver == '{NIC}'", extendedResourceName="example.com/nic")
    found = explained(NICS, node("n"), backing, pod(limits={"example.com/nic": 2}))
    assert (found["funnel"], found["fitsOn"]) == ([], 1)


def test_a_bound_pod_is_told_its_devices(tmp_path):
    objects = [*dra_node("n"), *running("p", "n", "gpu-1")]
    assert "Its ResourceClaim p has gpu.nvidia.com/n/gpu-1." in run(tmp_path, objects, "explain", "p")


def replicas(count, *claims, kind="Deployment", annotations=None, **how):
    spec = {"replicas": count, "parallelism": count, "template": using("w", *claims, **how)}
    return {"kind": kind, "metadata": {"name": "w", "annotations": annotations or {}}, "spec": spec}


def fitted(objects, given, without=(), copies=()):
    return what_if([*classes(), *objects], given, "default", without, copies, "")


def test_a_workload_brings_its_template_and_an_added_node_has_devices_of_its_own():
    objects = [*dra_node("n"), *running("old", "n", "gpu-0")]
    given = [template("t"), replicas(4, "t", of_template=True)]
    (alone,) = fitted(objects, given)["workloads"]
    assert (alone["fit"], alone["deviceRequests"][0]["funnel"][-1]["removed"]) == (1, 2)
    assert fitted(objects, given, copies=["n", "n"])["workloads"][0]["roomFor"] == 5
    slices = [one["spec"] for one in altered(objects, (), ["n", "n"])[0] if one["kind"] == "ResourceSlice"]
    assert len({one["pool"]["name"] for one in slices}) == 3
    assert len({card["attributes"]["uuid"]["string"] for one in slices for card in one["devices"]}) == 6


def test_replicas_that_name_one_claim_share_its_devices_and_its_node():
    (found,) = fitted([*dra_node("a", 1), *dra_node("b", 1)], [claim("c"), replicas(3, "c")])["workloads"]
    assert [(one["node"], bool(one["cards"])) for one in found["placements"]] == [
        ("a", True),
        ("a", False),
        ("a", False),
    ]
    assert found["roomFor"] == 110


def test_a_claim_that_exists_keeps_its_devices_when_a_file_has_it_too():
    objects = [*dra_node("n", 1), *running("old", "n", "gpu-0")]
    assert not fitted(objects, [claim("old"), *claiming("p")])["fits"]


@pytest.mark.parametrize(("size", "fit"), [(2, 2), (3, 0)])
def test_a_gang_of_claims_fits_whole_or_not_at_all(size, fit):
    job = replicas(size, "t", kind="Job", annotations={"kubeplace.io/gang-size": str(size)}, of_template=True)
    (found,) = fitted([*dra_node("a"), *dra_node("b")], [template("t", ask(count=2)), job])["workloads"]
    assert (found["fit"], len(found["gangs"])) == (fit, 1)


def test_a_pod_that_loses_its_node_takes_its_claim_along():
    objects = [*dra_node("a", 1), *dra_node("b", 1), *running("old", "a", "gpu-0")]
    assert fitted(objects, [], without=["a"])["displacedWithoutRoom"] == []
    assert not fitted(objects, claiming("p"), without=["a"])["fits"]


BUSY = [
    *mig_node("n", 2),
    NICS,
    *running("a", "n", "gpu-0-mig-3g-4", wants=profile("3g")),
    allocated(claim("nobodys"), "n", "gpu-1"),
    allocated(claim("vf", ask("nic")), "n", "vf-3", users=["a"], driver=NIC),
]


def test_usage_counts_a_claim_for_its_pod_and_leaves_the_counters_out():
    world = world_of(*BUSY)
    used = usage(world, lambda _: True)
    assert not [row for row in used["class"] if "COUNTER" in row["class"] or "DEVICE" in row["class"]]
    assert [(row["user"], row["pods"], row["gpus"]) for row in used["user"]] == [
        ("default/(external)", 0, 1),
        ("default/default", 1, 0.5),
    ]
    assert "n.gpu-0: 50% default/a" in page(world, used, [], "", None)


def test_usage_places_the_running_claims_afresh_and_hands_no_dra_node_to_the_agent():
    scattered = [*dra_node("a"), *dra_node("b"), *running("x", "a", "gpu-0"), *running("y", "b", "gpu-0")]
    world = world_of(*scattered, *claiming("p", ask(count=2)), pod("share", {MILLI: 100}))
    assert usage(world, lambda _: True)["waiting"] == {"pods": 2, "fitNow": 0, "fitIfPlacedByKubeplace": 1}


def test_the_tree_has_one_line_for_a_drivers_other_devices(tmp_path):
    lines = run(tmp_path, BUSY, "tree").splitlines()
    assert len(lines) == 4
    assert "COUNTER" not in "".join(lines)
    assert lines[-1].split() == ["└─", NIC, "devices", "█░░░░░░░░░", "1/40", "default/vf"]
    (root,) = json.loads(run(tmp_path, BUSY, "tree", "-o", "json"))["providers"]
    allocations = {child["name"]: child["dra"]["allocated"] for child in root["children"]}
    assert allocations["n.gpu-0"] == ["gpu-0-mig-3g-4"]


def test_a_claim_is_expected_to_start_when_the_pod_on_its_device_ends():
    now, hour = datetime(2027, 1, 4, tzinfo=UTC), {"kubeplace.io/run-time": "1h"}
    old = running("old", "n", "gpu-0", annotations=hour)
    old[1]["status"] = {"startTime": now.isoformat()}
    world = world_of(*dra_node("n", 1), *old, *claiming("p", annotations=hour), *claiming("q"))
    assert forecast(world, now) == {
        "default/p": now + timedelta(hours=1),
        "default/q": now + timedelta(hours=2),
    }


OURS = running("ours", "n", "gpu-0", scheduler="kubeplace")
WATCHER = running("watcher", "n", "gpu-0")
WATCHER[0]["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True


@pytest.mark.parametrize(
    ("objects", "findings"),
    [
        ([*dra_node("n"), *dra_node("m"), *OURS, *WATCHER, *running("theirs", "m", "gpu-0")], []),
        ([*dra_node("n"), *OURS, *running("theirs", "n", "gpu-1")], ["SharedPool pool/gpu.nvidia.com/n"]),
        (
            [*dra_node("n"), *running("a", "n", "gpu-0"), *running("b", "n", "gpu-0")],
            ["Collision resourceclaim/default/a", "Collision resourceclaim/default/b"],
        ),
        (with_cards(gpu("n", 0, bindingConditions=["ready"])), ["Device pool/gpu.nvidia.com/n"]),
        (dra_node("n", resources={NVIDIA: "0"}), []),
        (
            [*dra_node("n", resources={NVIDIA: "0"}), device_class("plain", extendedResourceName=NVIDIA)],
            ["ZeroResource node/n"],
        ),
        ([device_class("bad", "device.(")], ["DeviceClass deviceclass/bad"]),
    ],
)
def test_the_doctors_findings(objects, findings):
    assert [f"{one.check} {one.subject}" for one in of_dra(world_of(*objects))] == findings


def test_the_rights_to_allocate_are_needed_only_with_dra():
    binding = "update resource.k8s.io resourceclaims/binding"
    assert binding in rights.needed("extender", {}, [], dra=True)
    assert binding not in rights.needed("extender", {}, [])


@pytest.mark.parametrize("apart", [False, True])
def test_the_example_fits_the_demos_node(apart):
    given = parse_manifests((Path(__file__).parents[2] / "examples" / "dra.yaml").read_text())
    found = what_if(list(machine(counters_apart=apart)), given, "default", (), (), "")
    assert found["workloads"][0]["roomFor"] == 25
