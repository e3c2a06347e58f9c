"""Reads the fields of an owner, which a tenant writes. Each error names the field."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from kubeplace.api.names import MAX_NAME, Json
from kubeplace.placement.errors import InputError

# How many replicated jobs, worker groups or replica specs an owner may have.
MAX_ROLES = 128
_MAX_COUNT = 2**31 - 1

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Fields:
    """A map in a manifest. Keys may be dotted paths, and a field that is absent or null has its default."""

    values: Json
    path: str = ""

    def at(self, key: str) -> "Fields":
        return Fields(self._get(key, dict, {}, "a map"), self.name_of(key))

    def has(self, key: str) -> bool:
        return self.raw(key) is not None

    def text(self, key: str) -> str:
        return self._get(key, str, "", "text")[: 2 * MAX_NAME]

    def flag(self, key: str) -> bool:
        return self._get(key, bool, False, "true or false")

    def count(self, key: str, default: int = 0) -> int:
        value = self._get(key, int, default, "a whole number")
        if not 0 <= value <= _MAX_COUNT:
            raise InputError(f"{self.name_of(key)} must be a whole number from 0 to {_MAX_COUNT}")
        return value

    def texts(self, key: str) -> dict[str, str]:
        """Return a map such as labels, whose keys may have dots."""
        values = self.at(key).values
        if not all(isinstance(name, str) and isinstance(value, str) for name, value in values.items()):
            raise InputError(f"{self.name_of(key)} must be a map of texts")
        return values

    def each(self, key: str, most: int | None = MAX_ROLES) -> list["Fields"]:
        """Return the maps in a list."""
        items: list[Any] = self._get(key, list, [], "a list")
        return self._maps(key, {f"[{number}]": item for number, item in enumerate(items)}, most)

    def by_name(self, key: str) -> dict[str, "Fields"]:
        """Return the maps in a map by their keys, or those in a list by their field `name`."""
        if isinstance(self.raw(key), list):
            return {item.text("name"): item for item in self.each(key)}
        items = {str(name)[:MAX_NAME]: item for name, item in self.at(key).values.items() if item is not None}
        maps = self._maps(key, {f".{name}": item for name, item in items.items()}, MAX_ROLES)
        return dict(zip(items, maps, strict=True))

    def name_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def raw(self, key: str) -> object:
        parent, _, last = key.rpartition(".")
        return (self.at(parent) if parent else self).values.get(last)

    def _get(self, key: str, kind: type[_Value], default: _Value, wanted: str) -> _Value:
        value = self.raw(key)
        if value is None:
            return default
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise InputError(f"{self.name_of(key)} must be {wanted}")
        return value

    def _maps(self, key: str, items: Mapping[str, object], most: int | None) -> list["Fields"]:
        if most is not None and len(items) > most:
            raise InputError(
                f"{self.name_of(key)} has {len(items)} entries, which is above the limit of {most}"
            )
        found = []
        for suffix, item in items.items():
            if not isinstance(item, dict):
                raise InputError(f"{self.name_of(key)}{suffix} must be a map")
            found.append(Fields(item, self.name_of(key) + suffix))
        return found


def number_in(marks: Mapping[str, str], key: str) -> int | None:
    """Return the number in a label or an annotation, or None if there is none."""
    text = marks.get(key, "")
    return int(text) if len(text) < 10 and text.isdecimal() else None
