"""Follows the owners of gangs, such as JobSets and PodGroups, while the cluster serves their kinds."""

import logging
from dataclasses import replace

import msgspec
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client
from kubeplace.cluster.optional_kinds import OptionalKind, OptionalWatch, Presence
from kubeplace.state.mirror import Mirror
from kubeplace.workload.owners.kinds import read_owner
from kubeplace.workload.owners.model import Owner, Role
from kubeplace.workload.owners.reader import Reader

log = logging.getLogger(__name__)

# A list that hangs, as it does behind a dead conversion webhook, delays nothing else for longer than this.
LIST_SECONDS = 10.0

_decode = msgspec.json.Decoder(Json).decode


def kind_read_by(reader: Reader) -> OptionalKind:
    return OptionalKind(reader.group, reader.plural, reader.version)


def owner_watch(client: Client, mirror: Mirror, reader: Reader) -> OptionalWatch:
    kind = kind_read_by(reader)

    def sink(key: str, raw: Raw | None) -> None:
        owner = None if raw is None else _lean(read_owner(reader.name, _decode(raw)))
        mirror.set_owner(reader.name, key, owner)

    def present(presence: Presence) -> None:
        if presence is Presence.FORBIDDEN:
            log.warning("gangs of %s are not recognised until this account may list and watch them", kind)
        mirror.set_served(reader.name, served=presence is Presence.SERVED)

    return OptionalWatch(client, kind, sink, present, LIST_SECONDS)


def _lean(owner: Owner) -> Owner:
    """Return the owner with only the templates that a server needs: those of pods that are created late."""

    def lean(role: Role) -> Role:
        return replace(role, template={}) if role.late_from is None else role

    stages = (replace(stage, roles=tuple(map(lean, stage.roles))) for stage in owner.stages)
    return replace(owner, stages=tuple(stages))
