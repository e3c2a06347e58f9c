"""Which gang a pod belongs to: the one that it declares, its Job's, or its owner's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kubeplace.api import names
from kubeplace.placement.errors import InputError
from kubeplace.workload.owners.kinds import COSCHEDULING
from kubeplace.workload.owners.model import Membership, Owner, Role, Stage
from kubeplace.workload.topology import ANYWHERE, Topology, count_of, topology_of
from kubeplace.workload.topology import MAX_GANG as MAX_GANG

# The extender's refusal of a member has this word, which shows that kube-scheduler's own filters passed it.
OF_A_GANG = "gang"


@dataclass(frozen=True, slots=True)
class Gang:
    """Pods that start together, as one of them sees it. Size 0 means that its owner has not been found."""

    name: str
    size: int = 0
    # The level whose domain all members must share: `host`, or a label's key.
    domain: str = ""
    error: str = ""
    # All that this member asks of the topology.
    topology: Topology = ANYWHERE
    # Set if an owner describes it: the roles that run together, and this member's own.
    stage: Stage | None = field(default=None, compare=False)
    role: Role | None = field(default=None, compare=False)
    # Nobody declared it. It was recognised by its owner's kind.
    inferred: bool = False

    @classmethod
    def stated(cls, name: str, size: str, domain: str) -> "Gang":
        try:
            return cls(name, count_of(names.GANG_SIZE, size), domain.strip())
        except InputError as error:
            return cls(name, error=str(error))

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.stage.roles if self.stage else ()

    def minimum_of(self, role: Role) -> int:
        """Return how many of the role it needs. With another size than its owner's, any members will do."""
        return role.minimum if self.stage and self.stage.size == self.size else 0

    def asking(self, topology: Topology) -> "Gang":
        """Return the gang with these wishes, and with its own wherever they say nothing."""
        merged = topology.over(self.topology)
        return self if merged is self.topology else replace(self, domain=merged.required, topology=merged)

    def checked(self) -> "Gang":
        """Return the gang, with an error if its members' wishes are incomplete."""
        wishes, has_jobs = self.topology, bool(self.role and self.role.per_job)
        level = wishes.segment_required or wishes.segment_preferred
        if self.error or bool(level) == bool(wishes.segment_size) or (level and has_jobs):
            return self
        lacking = names.GANG_SEGMENT_SIZE if level else names.GANG_SEGMENT_TOPOLOGY
        return replace(self, error=f"segments need both a level and a size: add the annotation {lacking}")


def gang_of_job(name: str, annotations: Mapping[str, str]) -> Gang | None:
    size = annotations.get(names.GANG_SIZE)
    if size is None:
        return None
    try:
        return Gang.stated(name, size, "").asking(topology_of(annotations))
    except InputError as error:
        return Gang(name, error=str(error))


def gang_of_owner(membership: Membership, owner: Owner | None, declared: Gang | None) -> Gang | None:
    """Return the gang that an owner makes of a pod, or None if it makes none.

    `declared` is what the annotations of the pod or its Job say. Their size counts instead of the owner's.
    """
    inferred = declared is None
    if declared and declared.size == 1 and membership.kind != COSCHEDULING:
        return None
    if owner is None or owner.error:
        error = f"{membership.kind}/{membership.owner}: {owner.error}" if owner else ""
        return Gang(_name(membership), error=error, inferred=inferred)
    owner = _as_created(owner, membership.size)
    stage, role = _place_in(owner, membership.role)
    if stage is None:
        return declared
    name = _name(membership, stage.roles[0].name if len(owner.stages) > 1 else "")
    if declared and declared.error:
        return replace(declared, name=name)
    stated = declared.size if declared else 0
    # The size on an owner is not for its short stages, such as an initializer's.
    of_owner = owner.stated_size if len(owner.stages) == 1 else min(owner.stated_size, _replicas(stage))
    size = stated or of_owner or stage.size
    if size <= 1 and membership.kind != COSCHEDULING:
        return None
    gang = Gang(name, max(size, 1), stage=stage, role=role, inferred=inferred and not of_owner)
    if size > MAX_GANG:
        return replace(gang, error=f"its gang {name} has {size} pods, which is above the limit of {MAX_GANG}")
    gang = gang.asking(role.topology if role else ANYWHERE).asking(owner.topology)
    return gang.asking(declared.topology) if declared else gang


def _as_created(owner: Owner, size: int) -> Owner:
    """Return the owner as it was when it wrote this size on a pod. Its last role is the one that scales."""
    more = size - sum(map(_replicas, owner.stages))
    if not (size and more and owner.stages and owner.stages[-1].roles):
        return owner
    *earlier, stage = owner.stages
    *others, role = stage.roles
    replicas = max(role.replicas + more, 0)
    roles = *others, replace(role, replicas=replicas, minimum=replicas)
    return replace(owner, stages=(*earlier, replace(stage, size=stage.size + more, roles=roles)))


def _replicas(stage: Stage) -> int:
    return sum(role.replicas for role in stage.roles)


def _place_in(owner: Owner, role_name: str) -> tuple[Stage | None, Role | None]:
    """Return the stage and the role of a pod. It has no stage if the owner knows no such role."""
    for stage in owner.stages:
        if not stage.roles:
            return stage, None
        for role in stage.roles:
            if role.name == role_name:
                return stage, role
    return None, None


def _name(membership: Membership, stage: str = "") -> str:
    """Return a name such as `jobset/train (workers, attempt 1)`, which fits an Allocation's consumer."""
    if membership.kind == COSCHEDULING:
        return membership.owner
    details = ", ".join(filter(None, (stage, membership.group, membership.generation)))
    name = f"{membership.kind}/{membership.owner}" + (f" ({details})" if details else "")
    return name if len(name) <= names.MAX_NAME else names.derived(name)
