"""The models of our custom resources. `crds/` is generated from them."""

from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from kubeplace.api.names import MAX_NAME, Json
from kubeplace.placement import providers as core
from kubeplace.placement.amounts import MAX_UNITS, ONE, parse_amount, to_json
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import STANDARD_CLASSES, check_class

MAX_ENTRIES = 512

# Admits only what `parse_amount` does, so that no stored amount is unreadable.
_DECIMALS = r"(\.[0-9]{1,3})?"
_QUANTITY = rf"^([0-9]{{1,15}}{_DECIMALS}|[0-9]{{1,18}}m|[0-9]{{1,5}}{_DECIMALS}(k|M|G|Ki|Mi|Gi))$"


def _quantity_schema(*, positive: bool) -> WithJsonSchema:
    schema: Json = {"x-kubernetes-int-or-string": True, "pattern": _QUANTITY, "maxLength": 24}
    schema |= {"minimum": int(positive), "maximum": MAX_UNITS}
    if positive:
        schema["allOf"] = [{"pattern": "[1-9]"}]
    return WithJsonSchema(schema)


def _above_zero(amount: int) -> int:
    if not amount:
        raise InputError("must be above 0")
    return amount


def _rules(*rules: tuple[str, str]) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


def _keyed(*keys: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}


def _at_most(low: str, high: str) -> str:
    return f"quantity(string(self.{low})).compareTo(quantity(string(self.{high}))) <= 0"


_SET: Json = {"x-kubernetes-list-type": "set"}

Quantity = Annotated[
    int, BeforeValidator(parse_amount), PlainSerializer(to_json), _quantity_schema(positive=False)
]
Positive = Annotated[Quantity, AfterValidator(_above_zero), _quantity_schema(positive=True)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME)]
Trait = Annotated[str, StringConstraints(pattern=r"^[A-Z0-9_]+$", max_length=255)]
ResourceClass = Annotated[
    str,
    AfterValidator(check_class),
    WithJsonSchema(
        {"type": "string", "maxLength": 255, "pattern": f"^(CUSTOM_[A-Z0-9_]+|{'|'.join(STANDARD_CLASSES)})$"}
    ),
]


class Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, use_attribute_docstrings=True, frozen=True)


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    observed_generation: int
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Status(Model):
    conditions: Annotated[list[Condition], Field(json_schema_extra=_keyed("type"))] = []


class Device(Model):
    kind: Literal["GPU", "FPGA"]
    id: Name | None = None
    """The vendor's identifier, such as a GPU's UUID, where it is known."""
    index: Annotated[int, Field(ge=0)] = 0
    """Its number among the node's devices of this kind."""
    model: Name | None = None


class ProviderSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=_rules(
            ("!(has(self.parent) && has(self.nodeName))", "only a root may have a nodeName")
        )
    )

    parent: Name | None = None
    """The provider above this one. A root has none."""
    node_name: Name | None = None
    """The Node that this root stands for."""
    traits: Annotated[list[Trait], Field(max_length=MAX_ENTRIES, json_schema_extra=_SET)] = []
    """What it is or can do: names from os-traits, or CUSTOM_ names."""
    aggregates: Annotated[list[Name], Field(max_length=MAX_ENTRIES, json_schema_extra=_SET)] = []
    """The groups that it belongs to, such as a rack, or the hosts that reach a storage pool."""
    device: Device | None = None
    """Set if it is a GPU or an FPGA."""

    @model_validator(mode="after")
    def _only_a_root_is_a_node(self) -> Self:
        if self.parent and self.node_name:
            raise InputError("only a root may have a nodeName")
        return self

    def to_core(self, name: str) -> core.Provider:
        card = self.device
        device = core.Device(card.kind, card.index, card.model, card.id) if card else None
        return core.Provider(
            name, self.parent, self.node_name, frozenset(self.traits), frozenset(self.aggregates), device
        )


class InventorySpec(Model):
    model_config = ConfigDict(
        json_schema_extra=_rules(
            ("self.provider == oldSelf.provider", "provider cannot be changed"),
            ("self.resourceClass == oldSelf.resourceClass", "resourceClass cannot be changed"),
            (_at_most("reserved", "total"), "reserved must not be above total"),
            (f"!has(self.maxUnit) || {_at_most('minUnit', 'maxUnit')}", "minUnit must not be above maxUnit"),
        )
    )

    provider: Name
    """The ResourceProvider that has this inventory."""
    resource_class: ResourceClass
    """A standard class such as VCPU or PGPU, or a CUSTOM_ name."""
    total: Quantity
    """How much there is."""
    reserved: Annotated[Quantity, Field(json_schema_extra={"default": 0})] = 0
    """How much of the total is never given out."""
    min_unit: Annotated[Positive, Field(json_schema_extra={"default": 1})] = ONE
    """The least that one request may take."""
    max_unit: Positive | None = None
    """The most that one consumer may take. No limit if absent."""
    step_size: Annotated[Positive, Field(json_schema_extra={"default": 1})] = ONE
    """Requests are multiples of this."""
    allocation_ratio: Annotated[Positive, Field(json_schema_extra={"default": "1"})] = ONE
    """Capacity is (total - reserved) times this. Quote a fraction: "1.5"."""

    def to_core(self) -> core.Inventory:
        most = self.max_unit or core.UNLIMITED
        return core.Inventory(
            self.total, self.reserved, self.min_unit, most, self.step_size, self.allocation_ratio
        )


class InventoryStatus(Status):
    """A report that trails the ledger by a moment. No decision reads it."""

    capacity: str | None = None
    used: str | None = None
    free: str | None = None


class Consumer(Model):
    model_config = ConfigDict(
        json_schema_extra=_rules(("self.kind != 'Pod' || has(self.uid)", "a Pod consumer needs its uid"))
    )

    kind: Literal["Pod", "External"]
    """Pod: one in this namespace. External: something outside Kubernetes, which only you release."""
    name: Name
    uid: Name | None = None


class Use(Model):
    provider: Name
    resource_class: ResourceClass
    amount: Positive


class ContainerDevices(Model):
    name: Name
    devices: Annotated[list[Name], Field(max_length=MAX_ENTRIES, json_schema_extra=_SET)]
    """The providers of its cards."""


class AllocationSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=_rules(("self.consumer == oldSelf.consumer", "consumer cannot be changed"))
    )

    consumer: Consumer
    """Who holds these resources."""
    node_name: Name | None = None
    """The Node that the consumer runs on."""
    resources: Annotated[
        list[Use], Field(max_length=MAX_ENTRIES, json_schema_extra=_keyed("provider", "resourceClass"))
    ] = []
    """How much it holds of each inventory."""
    containers: Annotated[
        list[ContainerDevices], Field(max_length=MAX_ENTRIES, json_schema_extra=_keyed("name"))
    ] = []
    """Which container gets which cards."""

    def uses(self) -> dict[core.Cell, int]:
        uses: dict[core.Cell, int] = {}
        for use in self.resources:
            cell = use.provider, use.resource_class
            uses[cell] = uses.get(cell, 0) + use.amount
        return uses


class Resource(Model):
    plural: ClassVar[str]
    short_name: ClassVar[str]
    namespaced: ClassVar[bool] = False
    # (heading, JSON path, shown only with -o wide)
    columns: ClassVar[tuple[tuple[str, str, bool], ...]]


_READY = '.status.conditions[?(@.type=="Ready")].status'


class ResourceProvider(Resource):
    """Something that has inventory: a node, a card inside it, or a pool that nodes share."""

    plural, short_name = "resourceproviders", "rp"
    columns = (
        ("Node", ".spec.nodeName", False),
        ("Parent", ".spec.parent", False),
        ("Device", ".spec.device.kind", False),
        ("Model", ".spec.device.model", False),
        ("Ready", _READY, False),
        ("Traits", ".spec.traits", True),
        ("Aggregates", ".spec.aggregates", True),
    )

    spec: Annotated[ProviderSpec, Field(json_schema_extra={"default": {}})] = ProviderSpec()
    status: Status | None = None


class Inventory(Resource):
    """How much of one resource class one provider has."""

    plural, short_name = "inventories", "inv"
    columns = (
        ("Provider", ".spec.provider", False),
        ("Class", ".spec.resourceClass", False),
        ("Capacity", ".status.capacity", False),
        ("Used", ".status.used", False),
        ("Free", ".status.free", False),
        ("Ready", _READY, False),
        ("Over", '.status.conditions[?(@.type=="OverCapacity")].status', True),
    )

    spec: InventorySpec
    status: InventoryStatus | None = None


class Allocation(Resource):
    """All that one consumer holds. It counts until it is gone, also while it is being deleted."""

    plural, short_name, namespaced = "allocations", "alloc", True
    columns = (
        ("Consumer", ".spec.consumer.name", False),
        ("Node", ".spec.nodeName", False),
        ("Cards", r".metadata.annotations.kubeplace\.io/cards", False),
        ("Kind", ".spec.consumer.kind", True),
        ("Adopted", r".metadata.labels.kubeplace\.io/adopted", True),
    )

    spec: AllocationSpec
    status: Status | None = None


KINDS: tuple[type[Resource], ...] = (ResourceProvider, Inventory, Allocation)

_Spec = TypeVar("_Spec", bound=Model)


def read_spec(model: type[_Spec], spec: Any, *, strict: bool = False) -> _Spec:
    """`strict` refuses unknown fields: in a file they are typing errors, in a cluster a later release's."""
    try:
        return model.model_validate({} if spec is None else spec, extra="forbid" if strict else "ignore")
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, ("spec", *first["loc"])))
        raise InputError(f"{where}: {first['msg'].removeprefix('Value error, ')}") from None
