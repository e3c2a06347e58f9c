"""The single changes to a pod that might let it fit, each as what to say and the changed manifest."""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import yaml

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.amounts import ONE, Amount, format_amount, parse_quantity
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import GPU_MEMORY, PGPU, SLICE, custom
from kubeplace.scheduling.node_filters import barriers, taint_name
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.workload import aliases
from kubeplace.workload.card_rules import OTHERS
from kubeplace.workload.container_cards import container_cards
from kubeplace.workload.extra_specs import spec_pairs
from kubeplace.workload.native import MIB
from kubeplace.workload.pods import Container, Resources

_BYTES = ("memory", "ephemeral-storage", names.GPU_MEMORY, "koordinator.sh/gpu-memory")
_OURS = (names.GPU, names.GPU_MILLI, names.GPU_MEMORY)
_OWN = (names.ALLOCATION, names.CARDS, names.NUDGED, names.FENCED, names.FLAVOR_SPECS, names.EXTRA_SPECS)

Edit = tuple[str, Json]


@dataclass(frozen=True)
class Knob:
    """An amount that the pod asks for, in steps of `step`. `turned` gives the pod that asks for another."""

    name: str
    text: str
    step: Fraction
    turned: Callable[[str | None], Json]

    @property
    def steps(self) -> int:
        return math.ceil(parse_quantity(self.text) / self.step)

    def spelled(self, steps: int) -> str:
        if self.step != MIB:
            return format_amount(int(steps * self.step * ONE))
        return f"{steps // 1024}Gi" if steps and not steps % 1024 else f"{steps}Mi"

    def most_that(self, fits: Callable[[Json], object]) -> int:
        """Return the most steps, short of those asked for, with which it fits; or else 0."""
        low, high = 0, self.steps
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if fits(self.at(middle)[1]) else (low, middle)
        return low

    def at(self, steps: int) -> Edit:
        text = self.spelled(steps)
        return f"ask for {self.name} {text} instead of {self.text}", self.turned(text)


def _with(pod: Json, path: tuple[str, ...], value: object) -> Json:
    """Return a copy of the pod with this field set, or removed if the value is None."""
    changed = place = deepcopy(pod)
    for step in path[:-1]:
        place = place.setdefault(step, {})
    place.pop(path[-1], None)
    if value is not None:
        place[path[-1]] = value
    return changed


def _annotated(pod: Json, key: str, value: str | None) -> Json:
    return _with(pod, ("metadata", "annotations", key), value)


def _annotations(pod: Json) -> dict[str, str]:
    return pod["metadata"].get("annotations") or {}


def _specs(pod: Json) -> dict[str, str]:
    try:
        return spec_pairs(_annotations(pod).get(names.EXTRA_SPECS, ""))
    except InputError:
        return {}


def _with_spec(pod: Json, key: str, value: str | None) -> Json:
    pairs = {name: text for name, text in (_specs(pod) | {key: value}).items() if text is not None}
    return _annotated(pod, names.EXTRA_SPECS, yaml.safe_dump(pairs, sort_keys=False) if pairs else None)


def _with_resources(pod: Json, kind: str, index: int, amounts: dict[str, str | None]) -> Json:
    """Return a copy of the pod with these amounts in one container. A native resource keeps its limit."""
    changed = deepcopy(pod)
    resources = changed["spec"][kind][index]["resources"]
    for name, value in amounts.items():
        sides = ("requests",) if "/" not in name and value else ("requests", "limits")
        for side in sides:
            resources.setdefault(side, {}).pop(name, None)
            if value is not None:
                resources[side][name] = value
    return changed


def _with_amount(pod: Json, kind: str, index: int, name: str, value: str | None) -> Json:
    return _with_resources(pod, kind, index, {name: value})


def _containers(pod: Json) -> Iterator[tuple[str, int, Json]]:
    for kind in ("containers", "initContainers"):
        for index, container in enumerate(pod["spec"].get(kind) or ()):
            resources = container.get("resources") or {}
            yield kind, index, (resources.get("limits") or {}) | (resources.get("requests") or {})


def knobs(pod: Json, world: Snapshot) -> Iterator[Knob]:
    found: list[tuple[str, object, Callable[[str | None], Json]]] = []
    containers = list(_containers(pod))
    for kind, index, wanted in containers:
        whose = f"{pod['spec'][kind][index].get('name')}'s " if len(containers) > 1 else ""
        found += [(whose + n, v, partial(_with_amount, pod, kind, index, n)) for n, v in wanted.items()]
    flavors = {flavor["metadata"]["name"]: flavor["spec"]["extraSpecs"] for flavor in world.of_kind("Flavor")}
    specs = flavors.get(_annotations(pod).get(names.FLAVOR), {}) | _specs(pod)
    found += [(k, v, partial(_with_spec, pod, k)) for k, v in specs.items() if k.startswith("resources")]
    found += [(k, v, partial(_annotated, pod, k)) for k, v in _annotations(pod).items() if k in aliases.TABLE]
    for name, value, turned in found:
        try:
            number = parse_quantity(value)
        except InputError:
            continue
        fine = number.denominator > 1 or name.endswith(("cpu", ":PGPU", ":VCPU"))
        in_bytes = name.rpartition(" ")[2] in _BYTES
        yield Knob(name, str(value), Fraction(MIB) if in_bytes else Fraction(1, ONE if fine else 1), turned)


def relaxations(pod: Json, world: Snapshot, *, other_names: bool = True) -> Iterator[Edit]:
    """Yield the pod with each of its constraints loosened, those that give up least first."""
    annotations, forest = _annotations(pod), world.mirror.ledger.forest
    if allowed := annotations.get(names.GPU_MODELS):
        models = {p.device.model for p in forest.providers.values() if p.device and p.device.model}
        for model in sorted(models):
            yield f"allow the model {model}", _annotated(pod, names.GPU_MODELS, f"{allowed},{model}")
    taints = {taint_name(taint): taint for node in world.nodes.values() for taint in barriers(node)}
    for name, taint in sorted(taints.items()):
        tolerations = [*(pod["spec"].get("tolerations") or ()), {"key": taint["key"], "operator": "Exists"}]
        yield f"tolerate the taint {name}", _with(pod, ("spec", "tolerations"), tolerations)
    aggregates = world.mirror.hosts.aggregates.values()
    for traits in sorted({tuple(sorted(aggregate.required_traits)) for aggregate in aggregates} - {()}):
        changed = pod
        for trait in traits:
            changed = _with_spec(changed, f"trait:{trait}", "required")
        yield f"require {' and '.join(traits)} in the extra specs", changed
    if other_names:
        for kind, index, wanted in _containers(pod):
            yield from _other_names(pod, world, kind, index, wanted)
    yield from _removals(pod)
    yield from policies(pod, world)
    for tenant in sorted({min(aggregate.tenants) for aggregate in aggregates if aggregate.tenants}):
        if world.sees(tenant):
            yield f"run it in the namespace {tenant}", _with(pod, ("metadata", "namespace"), tenant)


def policies(pod: Json, world: Snapshot) -> Iterator[Edit]:
    for policy in sorted(world.mirror.catalogue.policies):
        yield f"pick the policy {policy}", _annotated(pod, names.POLICY, policy)


def _other_names(pod: Json, world: Snapshot, kind: str, index: int, wanted: Json) -> Iterator[Edit]:
    """Yield the pod with whole cards under each other name, of models that have the memory it asks for."""
    asked = [name for name in wanted if name in _OURS or name in aliases.TABLE or names.is_vendor_gpu(name)]
    if not asked:
        return
    count = str(next((wanted[name] for name in asked if name == names.GPU or names.is_vendor_gpu(name)), 1))
    try:
        cards = container_cards(Container(resources=Resources(wanted)))
    except InputError:
        cards = []
    memory = max((card.memory for card in cards), default=0)
    for name in (names.GPU, *names.VENDOR_GPUS):
        text = f"ask for {name} {count} instead of {' and '.join(asked)}"
        changed = _with_resources(pod, kind, index, dict.fromkeys(asked) | {name: count})
        large, small = _models_by_memory(world, name, memory) if memory else (set(), set())
        if not small:
            yield text, changed
        elif names.GPU_MODELS not in _annotations(pod) and (models := sorted(large - small - {""})):
            listed = ",".join(models)
            yield f"{text}, with {names.GPU_MODELS}: {listed}", _annotated(changed, names.GPU_MODELS, listed)


def _models_by_memory(world: Snapshot, resource: str, memory: Amount) -> tuple[set[str], set[str]]:
    """Return the models under this resource name that are known to have so much memory, and the others."""
    forest, large, small = world.mirror.ledger.forest, set[str](), set[str]()
    for provider in forest.providers.values():
        inventories = forest.inventories(provider.name)
        answers = (
            SLICE not in provider.traits if resource == names.GPU else custom(resource) in provider.traits
        )
        if answers and PGPU in inventories:
            model = (provider.device and provider.device.model) or ""
            if GPU_MEMORY in inventories and inventories[GPU_MEMORY].capacity >= memory:
                large.add(model)
            else:
                small.add(model)
    return large, small


def _removals(pod: Json) -> Iterator[Edit]:
    for key in _specs(pod):
        if not key.startswith("resources"):
            yield f"drop {key} from the extra specs", _with_spec(pod, key, None)
    for key in _annotations(pod):
        if key in OTHERS or (key.startswith(names.PREFIX) and key not in _OWN):
            yield f"drop the annotation {key}", _annotated(pod, key, None)
    for key in pod["metadata"].get("labels") or ():
        if key.startswith(names.PREFIX):
            yield f"drop the label {key}", _with(pod, ("metadata", "labels", key), None)
    for key in pod["spec"].get("nodeSelector") or ():
        yield f"drop {key} from the nodeSelector", _with(pod, ("spec", "nodeSelector", key), None)
    for kind in pod["spec"].get("affinity") or ():
        yield f"drop the {kind}", _with(pod, ("spec", "affinity", kind), None)


def sacrifices(pod: Json, world: Snapshot) -> Iterator[Edit]:
    """Yield the pod without each thing that it asks for. These are tried when no other edit fits."""
    for knob in knobs(pod, world):
        yield f"do without {knob.name}", knob.turned(None)
    if names.EXTRA_SPECS in _annotations(pod):
        yield f"drop the annotation {names.EXTRA_SPECS}", _annotated(pod, names.EXTRA_SPECS, None)
