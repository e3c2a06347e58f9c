"""What the models of our custom resources are built from."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from kubeplace.api.names import MAX_LABEL, MAX_NAME, Json
from kubeplace.placement.amounts import MAX_UNITS, parse_amount, to_json
from kubeplace.placement.errors import InputError, quote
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


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise InputError("must be within the years 1 to 9999 in UTC") from None


def time_text(moment: float) -> str:
    """Return seconds since 1970 as RFC 3339, with their fraction."""
    return datetime.fromtimestamp(moment, UTC).isoformat().replace("+00:00", "Z")


def rules(*rules: tuple[str, str]) -> Json:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


def keyed(*keys: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)}


SET: Json = {"x-kubernetes-list-type": "set"}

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
    # A process uses few of the models, so each is built at its first use.
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)

    def manifest(self) -> Json:
        """As the API server stores it."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


Time = Annotated[
    AwareDatetime, AfterValidator(_in_utc), WithJsonSchema({"type": "string", "format": "date-time"})
]
Label = Annotated[str, StringConstraints(max_length=MAX_NAME + 1 + MAX_LABEL)]


class Requirement(Model):
    key: Label
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[list[Label], Field(max_length=MAX_ENTRIES)] = []


class Selector(Model):
    match_labels: Annotated[dict[str, Label], Field(max_length=64)] = {}
    match_expressions: Annotated[list[Requirement], Field(max_length=64)] = []


class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    observed_generation: int
    last_transition_time: Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class Status(Model):
    conditions: Annotated[list[Condition], Field(json_schema_extra=keyed("type"))] = []


class Resource(Model):
    plural: ClassVar[str]
    short_name: ClassVar[str]
    namespaced: ClassVar[bool] = False
    # (heading, JSON path, shown only with -o wide)
    columns: ClassVar[tuple[tuple[str, str, bool], ...]]


_Spec = TypeVar("_Spec", bound=Model)


def read_spec(model: type[_Spec], spec: Any, *, strict: bool = False) -> _Spec:
    """`strict` refuses unknown fields: in a file they are typing errors, in a cluster a later release's."""
    try:
        return model.model_validate({} if spec is None else spec, extra="forbid" if strict else "ignore")
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, ("spec", *first["loc"])))
        raise _located(where, first["input"], first["msg"].removeprefix("Value error, ")) from None


@contextmanager
def reading(field: str, value: object = None) -> Iterator[None]:
    """Turns any exception in the block into an InputError that names this field and its value."""
    try:
        yield
    except InputError as error:
        raise _located(field, value, str(error)) from None
    except Exception as error:  # libraries let overflows, recursion errors and the like through
        raise _located(field, value, f"{type(error).__name__}: {error}") from None


def _located(field: str, value: object, complaint: str) -> InputError:
    if isinstance(value, str | int | float) and not (isinstance(value, str) and quote(value) in complaint):
        complaint += f" (it is {quote(value)})"
    return InputError(f"{field}: {complaint}")
