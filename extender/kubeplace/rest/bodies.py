"""The JSON that callers send. No field is free-form, so nothing nests deeper than these types."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from kubeplace.api.schema import MAX_ENTRIES

MAX_INT = 2**31 - 1
MAX_CONSUMERS = 64

Count = Annotated[int, Meta(ge=1, le=MAX_INT)]
Symbol = Annotated[str, Meta(pattern=r"^[A-Z0-9_]+\Z", max_length=255)]
Text = Annotated[str, Meta(min_length=1, max_length=255)]
_FEW = Meta(max_length=MAX_ENTRIES)


class Body(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Named(Body):
    name: Text


class ProviderChange(Body):
    name: Annotated[str, Meta(max_length=200)]
    parent_provider_uuid: str | UnsetType | None = UNSET


class NewProvider(ProviderChange):
    uuid: str | UnsetType = UNSET


class Inventory(Body):
    total: Count
    reserved: Annotated[int, Meta(ge=0, le=MAX_INT)] = 0
    min_unit: Count = 1
    max_unit: Count = MAX_INT
    step_size: Count = 1
    allocation_ratio: float = 1.0
    resource_provider_generation: int | UnsetType = UNSET


class NewInventory(Inventory, kw_only=True):
    resource_class: Symbol


class Inventories(Body):
    resource_provider_generation: int
    inventories: Annotated[dict[Symbol, Inventory], _FEW]


class Traits(Body):
    resource_provider_generation: int
    traits: Annotated[list[Text], _FEW]


class Aggregates(Body):
    resource_provider_generation: int
    aggregates: Annotated[list[str], _FEW]


class Share(Body):
    resources: Annotated[dict[Symbol, Count], Meta(min_length=1, max_length=MAX_ENTRIES)]
    generation: int | UnsetType = UNSET


class Claim(Body):
    allocations: Annotated[dict[str, Share], _FEW]
    project_id: Text
    user_id: Text
    consumer_generation: int | None
    consumer_type: Symbol
    mappings: dict[str, list[str]] | UnsetType = UNSET


Claims = Annotated[dict[str, Claim], Meta(max_length=MAX_CONSUMERS)]


class Reshape(Body):
    inventories: Annotated[dict[str, Inventories], Meta(min_length=1, max_length=MAX_ENTRIES)]
    allocations: Claims
