"""A pod's standing among the others: what it may evict, what may evict it, and its gang."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from kubeplace.api import names
from kubeplace.api.pods import Pod
from kubeplace.placement.errors import InputError, quote

MAX_GANG = 4096

# The coscheduling plugin's labels: the first names a PodGroup, and the others are its older form.
_POD_GROUP = "scheduling.x-k8s.io/pod-group"
_OLD_NAME, _OLD_SIZE = (f"pod-group.scheduling.sigs.k8s.io/{key}" for key in ("name", "min-available"))
_DURATION = re.compile(r"(?:(\d{1,4})d)?(?:(\d{1,6})h)?(?:(\d{1,8})m)?(?:(\d{1,9})s?)?")


@dataclass(frozen=True, slots=True)
class Gang:
    """A size of 0 is its PodGroup's. `domain` is `host` or a node label's key."""

    name: str
    size: int = 0
    domain: str = ""
    error: str = ""

    @classmethod
    def stated(cls, name: str, size: str, domain: str) -> "Gang":
        if not (size.strip().isdecimal() and len(size) < 10 and 1 <= int(size) <= MAX_GANG):
            return cls(
                name, error=f"{names.GANG_SIZE}: {quote(size)} must be a whole number from 1 to {MAX_GANG}"
            )
        return cls(name, int(size), domain.strip())


def gang_of_job(name: str, annotations: Mapping[str, str]) -> Gang | None:
    size = annotations.get(names.GANG_SIZE)
    return None if size is None else Gang.stated(name, size, annotations.get(names.GANG_TOPOLOGY, ""))


@dataclass(frozen=True, slots=True)
class Standing:
    """Pods that are alike in this share one."""

    priority: int = 0
    preempts: bool = True
    # A DaemonSet's or a static pod, which would come back to the same node.
    rooted: bool = False
    gated: bool = False
    leaving: bool = False
    gang: Gang | None = None
    # Its Job, which may make a gang of it.
    job: str = ""
    # How long it says that it runs.
    seconds: int | None = None
    error: str = ""


def standing_of(pod: Pod) -> Standing:
    meta, spec = pod.metadata, pod.spec
    labels, annotations, owner = meta.labels, meta.annotations, meta.controller
    size = annotations.get(names.GANG_SIZE, labels.get(_OLD_SIZE))
    own = labels.get(names.GANG) or labels.get(_OLD_NAME)
    return _standing(
        spec.priority,
        spec.preemption_policy != "Never",
        bool(owner and owner.kind in ("DaemonSet", "Node")),
        bool(spec.scheduling_gates),
        bool(meta.deletion_timestamp),
        own or labels.get(_POD_GROUP) or (owner.name if owner and size is not None else ""),
        "" if size is None and own else size,
        annotations.get(names.GANG_TOPOLOGY, ""),
        owner.name if owner and owner.kind == "Job" else "",
        annotations.get(names.RUN_TIME),
        spec.active_deadline_seconds,
    )


@lru_cache(maxsize=4096)
def _standing(
    priority: int,
    preempts: bool,
    rooted: bool,
    gated: bool,
    leaving: bool,
    name: str,
    size: str | None,
    domain: str,
    job: str,
    run_time: str | None,
    deadline: int | None,
) -> Standing:
    gang = (
        Gang.stated(name, size, domain)
        if size is not None
        else Gang(name, 0, domain.strip())
        if name
        else None
    )
    if gang and not name:
        gang = Gang("", error=f"{names.GANG_SIZE} needs the label {names.GANG}, or a controller")
    standing = Standing(priority, preempts, rooted, gated, leaving, gang, job, deadline)
    try:
        return standing if run_time is None else replace(standing, seconds=_seconds(run_time))
    except InputError as error:
        return replace(standing, error=str(error))


def _seconds(text: str) -> int:
    match = _DURATION.fullmatch(text.strip().lower())
    if not (match and any(match.groups())):
        raise InputError(f"{names.RUN_TIME}: {quote(text)} is not a time such as 90m, 1h30m or 2d")
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
