"""What a person reads names GPUs, Gi and their own resource names, and none of the ledger's."""

import dataclasses
import importlib
import pkgutil
import re
import typing

import pytest

from kubeplace import placement, policy, scheduling, state
from kubeplace.advisor import wording
from kubeplace.advisor.explain import pending
from kubeplace.advisor.waiting_list import WaitingList
from kubeplace.placement import words
from kubeplace.placement.amounts import ONE
from kubeplace.placement.device_asks import DeviceAsk
from kubeplace.placement.names import DISABLED, DISK, FPGA, GPU_MEMORY, MEMORY, PGPU, VCPU, slot_class
from kubeplace.placement.providers import Inventory
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.requests import Ask, Match
from kubeplace.policy.budgets import Budget
from kubeplace.scheduling.snapshot import Snapshot
from tests import manifests
from tests.manifests import GPU, MILLI, MODELS, NVIDIA, SPECS, allocation, container, node, pod, report
from tests.scheduling.test_gangs import gang

INTERNAL = re.compile(r"PGPU|VCPU|MEMORY_MB|DISK_GB|CUSTOM_|COMPUTE_STATUS")
SIZED = GPU_MEMORY, MEMORY, DISK
# Every amount in the made-up rejections, which no count in them equals.
AMOUNT = 777
MIG = "nvidia.com/mig-4g.40gb"


def kinds(base=Rejection):
    for package in (placement, policy, state, scheduling) if base is Rejection else ():
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for kind in base.__subclasses__():
        yield from (kind, *kinds(kind))


def made_up(kind, resource_class):
    """Return a rejection of that kind about that class, or None if the kind is about no class or trait."""
    amount, item = AMOUNT * ONE, (resource_class, "CUSTOM_GPU_A100" if resource_class == PGPU else "")
    about_a_class = {
        "resource_class": resource_class,
        "item": item,
        Ask: Ask(resource_class, amount),
        Budget: Budget(item, 5, 60),
        Inventory: Inventory(amount, min_unit=amount, max_unit=amount, step_size=amount),
        Match: Match.of(forbidden=[DISABLED]),
    }
    types = typing.get_type_hints(kind)
    fields = [one for one in dataclasses.fields(kind) if one.default is dataclasses.MISSING]
    values = {one.name: about_a_class.get(one.name, about_a_class.get(types[one.name])) for one in fields}
    if not any(values.values()) or DeviceAsk in types.values() or kind.__name__ == "WrongAggregates":
        return None
    number = amount if "resource_class" in values or "item" in values else 2
    return kind(**{name: value or ("x" if types[name] is str else number) for name, value in values.items()})


@pytest.mark.parametrize("resource_class", [PGPU, FPGA, VCPU, *SIZED, slot_class(NVIDIA)])
def test_no_kind_of_rejection_has_an_internal_name_or_a_size_without_its_unit(resource_class):
    found = list(filter(None, (made_up(kind, resource_class) for kind in kinds())))
    assert {"Insufficient", "TooFew", "WrongRoot", "OverQuota", "BudgetSpent"} <= {
        type(one).__name__ for one in found
    }
    for rejection in found:
        for text in (str(rejection), str(dataclasses.replace(rejection, curable=True))):
            assert not INTERNAL.search(text)
            assert resource_class not in SIZED or not re.search(rf"{AMOUNT}(?![MG]i)", text)


def held(*numbers):
    return allocation("vm", *((f"n.gpu-{number}", PGPU, 1) for number in numbers), nodeName="n")


def asks(limits, **annotations):
    return pod(limits=limits, annotations=annotations)


T4 = node("n", 1, memory=16384, model="Tesla-T4")
EIGHT = "Not enough GPUs: the pod asks for 8 on one node, and the most free is "
CASES = [
    ([node("n", 8), held(0, 1, 2)], asks({GPU: 8}), EIGHT + "5"),
    ([node("n", 8), held(*range(8))], asks({GPU: 8}), EIGHT + "0"),
    (
        [node("n", 8), held(*range(5))],
        pod(containers=[container({GPU: 4}, name) for name in "ab"]),
        EIGHT + "3",
    ),
    ([node("n", 8, mode=None), held(*range(8))], asks({NVIDIA: 8}), EIGHT + "0"),
    ([T4, held(0)], asks({GPU: 1}), "Not enough GPUs: the pod asks for 1 whole card, and the most free is 0"),
    (
        [node("n", 1, memory=40960), allocation("vm", ("n.gpu-0", GPU_MEMORY, 28000), nodeName="n")],
        asks({manifests.MEMORY: "38Gi"}),
        "Not enough GPU memory: the pod asks for 38Gi on one card, and the most free is 12.65Gi",
    ),
    ([T4], asks({"memory": "1Pi"}), "Not enough memory: the pod asks for 1048576Gi on one node"),
    ([T4], asks({MIG: 1}), f"No GPU is offered as {MIG}"),
    ([node("n")], asks({MIG: 1}), f"No {MIG} on the node"),
    ([T4], asks({MILLI: 1}, **{MODELS: "A100-SXM4-40GB,L4"}), "No GPU is of the model A100-SXM4-40GB or L4"),
    ([T4], asks({NVIDIA: 1}, **{"nvidia.com/nouse-gputype": "T4"}), "not of the model *T4*"),
    ([T4], asks({NVIDIA: 1}, **{"nvidia.com/vgpu-mode": "mig"}), "No GPU is a slice of a card"),
    (
        [node("n"), report("n", [{"kind": "FPGA", "vendor": "xilinx", "index": 0}])],
        asks({"kubeplace.io/fpga": 1}, **{"kubeplace.io/fpga-function": "zip"}),
        "No FPGA is able to run the function zip",
    ),
]


def explained(objects, waiting):
    return "\n".join(wording.pending(pending(Snapshot([*objects, waiting]), waiting), wide=True))


@pytest.mark.parametrize(("objects", "waiting", "reason"), CASES)
def test_a_pod_is_told_why_in_the_words_that_it_asked_in(objects, waiting, reason):
    text = explained(objects, waiting)
    assert reason in text
    assert not INTERNAL.search(text)


@pytest.mark.parametrize(
    ("specs", "reason"),
    [
        ("resources:CUSTOM_SEAT: 1", "No CUSTOM_SEAT on the node"),
        ("{resources_a:PGPU: 1, trait_a:CUSTOM_GPU_L4: required}", "No GPU with the traits: CUSTOM_GPU_L4"),
    ],
)
def test_a_class_or_trait_that_the_user_wrote_keeps_its_name(specs, reason):
    assert reason in explained([T4], asks({}, **{SPECS: specs}))


def test_what_is_free_is_never_rounded_up_to_what_is_asked_for():
    wanted = 38 * 1024 * ONE
    assert words.size_beside(GPU_MEMORY, wanted - ONE, wanted) == "37.99Gi"
    assert words.size_beside(GPU_MEMORY, 1024 * ONE, 2000 * ONE) == "1024Mi"


@pytest.mark.parametrize(
    ("limits", "marks", "cards"), [({}, {}, 1), ({GPU: 2}, {}, 2), ({}, gang("g", 1), 1)]
)
def test_the_queue_tells_of_a_pod_that_asks_for_more_memory_than_any_card_has(limits, marks, cards):
    nodes = [node(name, 2, memory=40960) for name in "ab"] + [node("unknown", 2), node("x"), node("y")]
    large = pod(limits=limits | {manifests.MEMORY: "100Gi"}, **marks)
    (row,) = WaitingList(Snapshot([*nodes, large]), {}).rows()
    (among_few,) = WaitingList(Snapshot([*nodes[:3], large]), {}).rows()
    assert row["cards"] == cards
    assert all("100Gi on one card, and the largest holds 40Gi" in one["reason"] for one in (row, among_few))
