"""What a pod says of its owner, and what an owner says of its pods, whatever its kind."""

from dataclasses import dataclass, field
from typing import TypeAlias

from kubeplace.api.names import Json
from kubeplace.workload.topology import ANYWHERE, Topology

# A pod's place in its role: the number of its Job, or 0, and its number in that Job. Both start at 0.
Ordinal: TypeAlias = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Membership:
    """What a pod's controller has written on it. The replicas of one role have equal ones."""

    # The name of the kind as kubectl takes it, such as `jobset`, and the name of the owner.
    kind: str
    owner: str
    # Tells apart the gangs that one owner runs side by side, such as `group 2`.
    group: str = ""
    # Tells apart the gangs that follow each other, such as `attempt 1`.
    generation: str = ""
    role: str = ""
    # The gang's size, if the controller writes it on the pod. It then counts instead of the owner's.
    size: int = 0


@dataclass(frozen=True, slots=True)
class Role:
    """The pods of one template, such as a launcher or the workers."""

    name: str
    # How many of them run at once, and how many the gang cannot start without.
    replicas: int
    minimum: int
    # The pod template, with the labels by which the controller marks this role. It is empty if unknown.
    template: Json = field(default_factory=dict, hash=False)
    # Of each Job's pods, all from this number on are created only after another member is bound or ready.
    # None means that all are created at once.
    late_from: int | None = None
    # How many pods each of its Jobs runs, if it has Jobs.
    per_job: int = 0
    # Roles with the same `pod_set` are ranked together, and this one's ranks begin at `first_rank`.
    pod_set: str = ""
    first_rank: int = 0
    # What the controller itself will hold these pods to.
    topology: Topology = ANYWHERE
    # The pods that the owner's status counts as succeeded. Where there are Jobs, those of completed Jobs.
    succeeded: int = 0

    def index_of(self, ordinal: Ordinal) -> int:
        job, number = ordinal
        return job * self.per_job + number

    def ordinal_of(self, index: int) -> Ordinal:
        return divmod(index, self.per_job) if self.per_job else (0, index)

    def is_late(self, index: int) -> bool:
        return self.late_from is not None and self.ordinal_of(index)[1] >= self.late_from


@dataclass(frozen=True, slots=True)
class Stage:
    """The roles that run together, and so are one gang. A PodGroup has one stage, and may have no roles."""

    size: int
    roles: tuple[Role, ...] = ()
    # The succeeded pods that no role counts.
    succeeded: int = 0


@dataclass(frozen=True, slots=True)
class Owner:
    """An owner with no stages makes no gang."""

    stages: tuple[Stage, ...] = ()
    topology: Topology = ANYWHERE
    # What its own annotation `kubeplace.io/gang-size` says, or 0.
    stated_size: int = 0
    # Why it cannot be read. Its pods then wait, and say so.
    error: str = ""
    # Sentences about what it asks of a scheduler that kubeplace does not do.
    ignored: tuple[str, ...] = ()
