"""The slips in a waiting pod's manifest, and those of them that keep it from ever starting."""

from collections.abc import Iterator
from copy import deepcopy
from difflib import get_close_matches
from typing import NamedTuple

from kubeplace.advisor.edits import Edit
from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.errors import quote
from kubeplace.scheduling.node_filters import Rule, foreign_requests
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.pods import LivePod
from kubeplace.workload.mistakes import keys_of_pod, only_we_read, slips, wrong_scheduler
from kubeplace.workload.pods import read_pod
from kubeplace.workload.spelling import ANNOTATION, RESOURCE, known_keys, nearest_key

_ABOUT_AMOUNTS = "resources", "limits", "requests"
_UNDER_RESOURCES = "limits", "requests", "claims"


class Blocker(NamedTuple):
    """Why a pod's scheduler will refuse it on every node, and the change that would end that, if any."""

    rule: Rule
    cure: Edit | None


def notes(world: Snapshot, pod: Json) -> list[str]:
    """Return what the pod, its Job or its owner says that is ignored."""
    read = read_pod(pod)
    keys, live = keys_of_pod(read), LivePod.of(read)
    found = [message for _, message in slips(keys)] + world.mirror.roster.slips_of_job(live)
    asked = only_we_read(keys)
    if asked and not is_ours(world, pod):
        found.append(wrong_scheduler(asked[0], _scheduler_of(pod), our_scheduler(world)))
    return found + (
        [*_of_its_owner(world, live), *_beyond_its_job(world, live)] if is_ours(world, pod) else []
    )


def notes_before_creation(world: Snapshot, pod: Json) -> Iterator[str]:
    """Yield the slips that would come to light when the pod is created, but that a trial passes over."""
    if has_no_known_scheduler(world, pod):
        scheduler = quote(_scheduler_of(pod))
        yield f"Nothing shows that a scheduler named {scheduler} runs: check its schedulerName"
    for container in (*pod["spec"].get("containers", ()), *pod["spec"].get("initContainers", ())):
        for key in _misplaced_amounts(container):
            yield f"A container's {quote(key)} is ignored: amounts go in resources.limits or .requests"


def _misplaced_amounts(container: Json) -> Iterator[str]:
    for key in container:
        if key != "resources" and get_close_matches(key.lower(), _ABOUT_AMOUNTS, cutoff=0.8):
            yield key
    yield from (f"resources.{key}" for key in container.get("resources") or () if key not in _UNDER_RESOURCES)


def _of_its_owner(world: Snapshot, live: LivePod) -> list[str]:
    roster = world.mirror.roster
    named, owner = live.standing.membership, roster.owner_of(live)
    if named and not (roster.serves(named.kind) or roster.gang_of(live)):
        return [
            f"It is taken to be in no gang: it names {named.kind}/{named.owner}, "
            "but that kind is not installed, or you may not list it"
        ]
    return list(owner.ignored) if owner else []


def _beyond_its_job(world: Snapshot, live: LivePod) -> Iterator[str]:
    gang, name = world.mirror.roster.gang_of(live), live.standing.job
    job = world.jobs.get(f"{live.namespace}/{name}")
    if gang and gang.name == name and job and isinstance(job.get("spec"), dict):
        counts = job["spec"].get("parallelism", 1), job["spec"].get("completions")
        most = min((count for count in counts if isinstance(count, int)), default=gang.size)
        if most < gang.size:
            yield f"It can never start: its gang-size is {gang.size}, but its Job runs at most {most} at once"


def blocker(world: Snapshot, pod: Json) -> Blocker | None:
    """Return the first resource that the pod's scheduler looks for on a Node, and that no Node lists."""
    ours = is_ours(world, pod)
    foreign = foreign_requests(pod)
    for name in _extended_resources(pod):
        is_on_offer = name in world.listed_resources or world.mirror.devices.classes.behind(name)
        if is_on_offer or (ours and name not in foreign):
            continue
        nearest = nearest_key(name)
        if nearest == name:
            message = wrong_scheduler(name, _scheduler_of(pod), our_scheduler(world))
            changed = pod | {"spec": pod["spec"] | {"schedulerName": our_scheduler(world)}}
            cure = f"set schedulerName: {our_scheduler(world)}", changed
            return Blocker(Rule("WrongScheduler", message), cure) if world.installed else None
        if nearest and known_keys()[nearest] == RESOURCE:
            cure = f"write {nearest} instead of {name}", _renamed(pod, name, nearest)
            return Blocker(Rule("UnknownResource", f"No node has {name}; the nearest is {nearest}"), cure)
        return Blocker(Rule("UnknownResource", f"No node has {name}"), None)
    return None


def respellings(pod: Json) -> Iterator[Edit]:
    """Yield the pod with one of our keys that it has misspelt or misplaced put right."""
    for place, name in keys_of_pod(read_pod(pod)):
        right = nearest_key(name) if name.startswith(names.PREFIX) else None
        right_place = known_keys().get(right or "")
        if not right or (place, name) == (right_place, right):
            continue
        if place == right_place == RESOURCE:
            yield f"write {right} instead of {name}", _renamed(pod, name, right)
        elif place == ANNOTATION and right_place in (ANNOTATION, RESOURCE) and pod["spec"].get("containers"):
            changed = deepcopy(pod)
            entries = changed["metadata"]["annotations"]
            value = entries.pop(name)
            if right_place == RESOURCE:
                first = changed["spec"]["containers"][0]
                first["resources"] = first.get("resources") or {}
                entries = first["resources"]["limits"] = first["resources"].get("limits") or {}
            entries[right] = value
            yield f"write the {right_place} {right} instead of the annotation {name}", changed


def has_no_known_scheduler(world: Snapshot, pod: Json) -> bool:
    """Return whether nothing shows that a scheduler of the name that the pod gives exists."""
    name = _scheduler_of(pod)
    usual = name == "default-scheduler" or names.is_part_of(name, names.SCHEDULER_NAME)
    return not usual and not any(
        one.scheduler == name and (one.node or one.refused) for one in world.mirror.pods.values()
    )


def _extended_resources(pod: Json) -> Iterator[str]:
    read = read_pod(pod).spec
    for container in (*read.containers, *read.init_containers):
        yield from (
            name
            for name, amount in container.resources.wanted().items()
            if "/" in name and amount not in (0, "0")
        )


def _scheduler_of(pod: Json) -> str:
    return str(pod["spec"].get("schedulerName") or "default-scheduler")


def is_ours(world: Snapshot, pod: Json) -> bool:
    """Only the default scheduler is known not to call the extender, unless it has bound a pod through it."""
    return _scheduler_of(pod) != "default-scheduler" or "default-scheduler" in world.our_schedulers


def our_scheduler(world: Snapshot) -> str:
    """Return the scheduler's name to advise, which is not one that only other tenants use."""
    served = world.namespaces_served
    known = (name for name in served if name == world.scheduler or any(map(world.sees, served[name])))
    return min(known, key=len, default=world.scheduler)


def _renamed(pod: Json, wrong: str, right: str) -> Json:
    changed = deepcopy(pod)
    for container in (*changed["spec"].get("containers", ()), *changed["spec"].get("initContainers", ())):
        for side in ("requests", "limits"):
            amounts = (container.get("resources") or {}).get(side) or {}
            if wrong in amounts:
                amounts[right] = amounts.pop(wrong)
    return changed
