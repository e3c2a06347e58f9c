"""A kind of owner that an administrator declares in the chart's `gangs.kinds`."""

from dataclasses import replace
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.kubeflow import roles_of
from kubeplace.workload.owners.model import Membership, Ordinal, Owner, Stage
from kubeplace.workload.owners.reader import ExpectedPod, Reader
from kubeplace.workload.pods import Pod

_Name: TypeAlias = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*\Z", max_length=253)]
_Path: TypeAlias = Annotated[str, Meta(max_length=253)]


class Declared(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """Pods with `match_labels` name their owner in `owner_label`.

    `replica_specs_path` leads to a map, or a list with names, of entries with `replicas` and a `template`.
    `size_path` leads to the least number of pods. Where an owner has none there, all replicas are needed.
    """

    group: _Name
    kind: _Name
    plural: _Name
    owner_label: Annotated[str, Meta(min_length=1)]
    match_labels: dict[str, str] = {}
    role_label: str = ""
    index_label: str = ""
    size_path: _Path = ""
    replica_specs_path: _Path = ""

    def __post_init__(self) -> None:
        if not (self.size_path or self.replica_specs_path):
            raise ValueError(f"{self.kind} needs sizePath or replicaSpecsPath")

    def reader(self, name: str) -> Reader:
        def membership(pod: Pod) -> Membership | None:
            labels = pod.metadata.labels
            if not self.match_labels.items() <= labels.items():
                return None
            return Membership(name, labels[self.owner_label], role=labels.get(self.role_label, "").lower())

        ordinal = self._ordinal if self.index_label else None
        return Reader(
            name,
            self.group,
            self.kind,
            self.plural,
            self._read,
            membership,
            self._mark,
            self.owner_label,
            ordinal,
        )

    def _read(self, owner: Fields) -> Owner:
        path = self.replica_specs_path
        roles = roles_of(owner, path, self.role_label, self.match_labels) if path else []
        total = sum(role.replicas for role in roles)
        size = owner.count(self.size_path) if self.size_path else 0
        if not (roles or (self.size_path and owner.has(self.size_path))):
            raise InputError(f"{path or self.size_path} is missing")
        if roles:
            size = min(size or total, total)
        if not self.role_label:
            return Owner((Stage(size, succeeded=sum(role.succeeded for role in roles)),))
        if size < total:
            # Nothing says which of the roles can be left out.
            roles = [replace(role, minimum=0) for role in roles]
        return Owner((Stage(size, tuple(roles)),))

    def _ordinal(self, pod: Pod) -> Ordinal | None:
        index = number_in(pod.metadata.labels, self.index_label)
        return None if index is None else (0, index)

    def _mark(self, pod: Json, expected: ExpectedPod) -> None:
        marks = {
            self.owner_label: expected.membership.owner,
            self.role_label: expected.role.name,
            self.index_label: str(expected.ordinal[1]),
        }
        pod["metadata"]["labels"] |= self.match_labels | {key: value for key, value in marks.items() if key}
