"""What each kind's module provides."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kubeplace.api.names import Json
from kubeplace.workload.owners.fields import Fields
from kubeplace.workload.owners.model import Membership, Ordinal, Owner, Role
from kubeplace.workload.pods import Pod


@dataclass(frozen=True, slots=True)
class ExpectedPod:
    """A pod that a controller will create. `sibling` are the labels of another member, if one exists."""

    membership: Membership
    role: Role
    ordinal: Ordinal
    sibling: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Reader:
    """One kind of owner: where the API serves it, and how it and its pods are read."""

    # As in `Membership.kind`.
    name: str
    group: str
    kind: str
    plural: str
    # Raises InputError.
    read: Callable[[Fields], Owner]
    membership: Callable[[Pod], Membership | None]
    # Writes on a copy of a role's template what the controller would.
    mark: Callable[[Json, ExpectedPod], None]
    # A label that all its pods have. The functions for pods are called only for those that have it.
    label: str = ""
    ordinal: Callable[[Pod], Ordinal | None] | None = None
    # The gangs that an owner starts, if that is not just one.
    memberships: Callable[[Fields], list[Membership]] | None = None
    # The only version that is read, if the kind means something else in others.
    version: str = ""


def hash_key(first: str, second: str) -> str:
    """Return the label value by which JobSet and LeaderWorkerSet tell groups of pods apart."""
    return hashlib.sha1(f"{first}/{second}".encode(errors="replace"), usedforsecurity=False).hexdigest()


def queue_ignored(owner: Fields, path: str) -> tuple[str, ...]:
    """Return what to say if the owner names a queue other than a default one."""
    if owner.text(path) in ("", "default", "default-queue"):
        return ()
    return (f"{path} is ignored: kubeplace has no named queues, and shares cards by PlacementQuota",)
