"""Reads a pod's priority, whether it may preempt or be evicted, and its gang."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from kubeplace.api import names
from kubeplace.placement.errors import InputError, quote
from kubeplace.workload.gangs import Gang
from kubeplace.workload.pods import Pod

# A spot pod's time between SIGTERM and SIGKILL is its grace period, held within these bounds.
MIN_NOTICE_SECONDS, MAX_NOTICE_SECONDS = 30, 600
# Longer texts are cut, since no valid value is this long and the cache keeps its arguments.
_MAX_TEXT = 1024

# The coscheduling plugin's labels: the first names a PodGroup, and the others are its older form.
_POD_GROUP = "scheduling.x-k8s.io/pod-group"
_OLD_NAME, _OLD_SIZE = (f"pod-group.scheduling.sigs.k8s.io/{key}" for key in ("name", "min-available"))
_DURATION = re.compile(r"(?:(\d{1,4})d)?(?:(\d{1,6})h)?(?:(\d{1,8})m)?(?:(\d{1,9})s?)?")


@dataclass(frozen=True, slots=True)
class PodPriority:
    """What the queue and preemption need to know of a pod. Pods with equal values share one object."""

    priority: int = 0
    preempts: bool = True
    # A DaemonSet's or a static pod, which would come back to the same node.
    rooted: bool = False
    gated: bool = False
    leaving: bool = False
    gang: Gang | None = None
    # The name of its Job, whose annotations may make its pods a gang.
    job: str = ""
    # Its run-time annotation, or else its activeDeadlineSeconds.
    seconds: int | None = None
    error: str = ""
    # The UID of the DaemonSet that it names as its controller. Vetting checks `rooted` against that.
    daemon_set: str = ""

    @property
    def gang_name(self) -> str:
        """Return the name of its gang, or of the gang that its Job may make."""
        return self.gang.name if self.gang else self.job


def priority_of(pod: Pod) -> PodPriority:
    meta, spec = pod.metadata, pod.spec
    labels, annotations, owner = meta.labels, meta.annotations, meta.controller
    size = _truncated(annotations.get(names.GANG_SIZE, labels.get(_OLD_SIZE)))
    gang_label = labels.get(names.GANG) or labels.get(_OLD_NAME)
    daemon_set = owner.uid if owner and owner.kind == "DaemonSet" else ""
    return _shared_priority(
        spec.priority,
        spec.preemption_policy != "Never",
        bool(daemon_set or (owner and owner.kind == "Node" and names.MIRROR in annotations)),
        bool(spec.scheduling_gates),
        bool(meta.deletion_timestamp),
        gang_label or labels.get(_POD_GROUP) or (owner.name if owner and size is not None else ""),
        "" if size is None and gang_label else size,
        annotations.get(names.GANG_TOPOLOGY, "")[:_MAX_TEXT],
        owner.name if owner and owner.kind == "Job" else "",
        _truncated(annotations.get(names.RUN_TIME)),
        spec.active_deadline_seconds,
        daemon_set,
    )


def _truncated(text: str | None) -> str | None:
    return text and text[:_MAX_TEXT]


@lru_cache(maxsize=4096)
def _shared_priority(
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
    daemon_set: str,
) -> PodPriority:
    gang = None
    if name:
        gang = Gang(name, 0, domain.strip()) if size is None else Gang.stated(name, size, domain)
    elif size is not None:
        gang = Gang("", error=f"{names.GANG_SIZE} needs the label {names.GANG}, or a controller")
    result = PodPriority(
        priority, preempts, rooted, gated, leaving, gang, job, deadline, daemon_set=daemon_set
    )
    try:
        return result if run_time is None else replace(result, seconds=_seconds(run_time))
    except InputError as error:
        return replace(result, error=str(error))


def _seconds(text: str) -> int:
    match = _DURATION.fullmatch(text.strip().lower())
    if not (match and any(match.groups())):
        raise InputError(f"{names.RUN_TIME}: {quote(text)} is not a time such as 90m, 1h30m or 2d")
    return sum(int(part or 0) * unit for part, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
