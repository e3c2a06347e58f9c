"""The model of a Reservation."""

from datetime import UTC, datetime, timedelta
from importlib import import_module
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from kubeplace._moved import forward
from kubeplace.api.names import Json
from kubeplace.api.policy_kinds import Text
from kubeplace.api.resources import Predecessors, Takers, Uses
from kubeplace.api.schema import Label, Model, Name, Resource, Status, Time, reading, rules
from kubeplace.placement.errors import InputError

MAX_COUNT = 256
MAX_SECONDS = 10 * 366 * 86400

_Amount = Annotated[int | str, WithJsonSchema({"x-kubernetes-int-or-string": True, "maxLength": 64})]


def _fixed(field: str) -> tuple[str, str]:
    new, old = f"self.{field}", f"oldSelf.{field}"
    return f"has({new}) == has({old}) && (!has({new}) || {new} == {old})", f"{field} cannot be changed"


class Toleration(Model):
    key: Label = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Label = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""


class Place(Model):
    node_name: Name
    resources: Uses = []
    after: Predecessors = []
    """Allocations, as NAMESPACE/NAME, that are about to go. Their room is this Reservation's as they do."""

    @property
    def holding(self) -> Any:
        """Serve the programs that were written before `Holding.at`."""
        return import_module("kubeplace.state.claims").Holding.at(self)


class ReservationSpec(Takers):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("has(self.resources) != has(self.place)", "give either resources or place"),
            ("!has(self.place) || self.count == 1", "with a place, count is 1"),
            ("!(has(self.expires) && has(self.ttlSeconds))", "give either expires or ttlSeconds"),
            (
                "!(has(self.start) && has(self.expires)) || self.start < self.expires",
                "expires is before start",
            ),
            *map(_fixed, ("resources", "annotations", "place")),
        )
    )

    resources: Annotated[dict[str, _Amount], Field(max_length=32)] = {}
    """The room for one pod, as a container's limits would ask for it."""
    annotations: Annotated[dict[str, Text], Field(max_length=32)] = {}
    """As on a pod: kubeplace.io/gpu-models, kubeplace.io/flavor and so on."""
    node_selector: Annotated[dict[str, Label], Field(max_length=64)] = {}
    tolerations: Annotated[list[Toleration], Field(max_length=64)] = []
    count: Annotated[int, Field(ge=1, le=MAX_COUNT, json_schema_extra={"default": 1})] = 1
    """For how many pods. Each room serves one pod, once."""
    place: Place | None = None
    """Exactly this room, in place of resources."""
    start: Time | None = None
    """Room is taken from this time on. Default: now."""
    expires: Time | None = None
    ttl_seconds: Annotated[int, Field(ge=1, le=MAX_SECONDS)] = 86400
    """From the start, if expires is not given. Default: a day."""

    def window(self, created: datetime) -> tuple[datetime, datetime]:
        """Return its start and its end. Raise InputError if no date can hold the end."""
        start = self.start or created
        lifetime = timedelta(seconds=self.ttl_seconds)
        if self.expires:
            return start, self.expires
        with reading("spec.start", start.isoformat().replace("+00:00", "Z")):
            if start > datetime.max.replace(tzinfo=UTC) - lifetime:
                raise InputError(f"{self.ttl_seconds} seconds later, its end is past the year 9999")
        return start, start + lifetime

    def as_pod(self) -> Json:
        """Return the manifest of a pod that would ask for one of its rooms."""
        spec = self.model_dump(by_alias=True, include={"node_selector", "tolerations"})
        containers = [{"name": "main", "resources": {"limits": self.resources}}]
        return {"metadata": {"annotations": self.annotations}, "spec": spec | {"containers": containers}}

    def held_for(self) -> Json:
        terms = {
            key: value for key, value in self.manifest().items() if key in ("selector", "ownerUid", "paused")
        }
        terms |= {"exact": True} if self.place else {}
        return terms | ({"after": self.place.after} if self.place and self.place.after else {})


class Room(Model):
    slot: int
    node: str
    cards: str = ""
    taken_by: str | None = None
    """The pod that has it now."""


class ReservationStatus(Status):
    phase: Literal["Scheduled", "Pending", "Held", "Taken", "Expired"] | None = None
    held: int = 0
    taken: int = 0
    expires: str | None = None
    rooms: list[Room] = []


class Reservation(Resource):
    """Room that is held for the pods that match, which take it over with no instant in between."""

    plural, short_name, namespaced = "reservations", "rsv", True
    columns = (
        ("Phase", ".status.phase", False),
        ("Count", ".spec.count", False),
        ("Held", ".status.held", False),
        ("Taken", ".status.taken", False),
        ("Expires", ".status.expires", False),
        ("Message", ".status.conditions[0].message", True),
    )

    spec: ReservationSpec
    status: ReservationStatus | None = None


def room_name(uid: str, slot: int) -> str:
    return f"reservation-{uid}-{slot}"


forward(__name__)
