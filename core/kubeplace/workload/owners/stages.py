"""The rules that hold for the stages of every kind of owner."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from kubeplace.api.names import GANG_SIZE
from kubeplace.placement.errors import InputError, quote
from kubeplace.workload.owners.model import Role, Stage
from kubeplace.workload.topology import MAX_GANG


def settled(stages: tuple[Stage, ...]) -> tuple[Stage, ...]:
    """Return the stages, each with one scheduler. Raises InputError if they cannot be gangs."""
    for name, count in Counter(role.name for stage in stages for role in stage.roles).items():
        if count > 1:
            raise InputError(f"spec has {count} roles with the name {quote(name)}")
    parts = tuple(part for stage in stages for part in _by_scheduler(stage))
    for part in parts:
        pods = max(part.size, sum(role.replicas for role in part.roles))
        if pods > MAX_GANG:
            raise InputError(
                f"spec asks for {pods} pods together, which is above the limit of {MAX_GANG}; "
                f'with the annotation {GANG_SIZE}: "1" they start one by one'
            )
    return parts


def _by_scheduler(stage: Stage) -> Iterator[Stage]:
    """Yield a stage for each role that opts out, and each scheduler, which holds back only its own pods."""
    by_scheduler: dict[tuple[str, str], list[Role]] = {}
    for role in stage.roles:
        scheduler = role.template.get("spec", {}).get("schedulerName") or "default-scheduler"
        opts_out = role.template.get("metadata", {}).get("annotations", {}).get(GANG_SIZE, "").strip() == "1"
        by_scheduler.setdefault((scheduler, role.name if opts_out else ""), []).append(role)
    if len(by_scheduler) <= 1:
        yield stage
        return
    total = sum(role.replicas for role in stage.roles)
    for roles in by_scheduler.values():
        elsewhere = total - sum(role.replicas for role in roles)
        size = max(sum(role.minimum for role in roles), stage.size - elsewhere)
        if all(role.late_from == 0 for role in roles):
            # The first of them waited for another stage's pods, and so for no member of this gang.
            first = roles[0]
            roles[0] = replace(
                first, late_from=1 if first.per_job > 1 and first.topology.segment_required else None
            )
        yield Stage(size, tuple(roles))
