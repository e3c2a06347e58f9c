"""Consumers, gangs and groups go by keys of the form `namespace/name`."""

from collections.abc import Set

# What a tenant reads in place of a name from a namespace that is not theirs.
ANOTHER_TENANT = "another tenant"


def claim_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def namespace_of(key: str) -> str:
    return key.partition("/")[0]


def name_in(key: str) -> str:
    return key.partition("/")[2]


def shown_to(namespace: str, key: str) -> str:
    """Return the key as it may be written where the tenant of this namespace reads it."""
    return key if namespace_of(key) == namespace else ANOTHER_TENANT


class KeyIndex:
    """Sets of keys by a name. A name whose last key has gone takes no memory."""

    def __init__(self) -> None:
        self._sets: dict[str, set[str]] = {}

    def __getitem__(self, name: str) -> Set[str]:
        return self._sets.get(name, frozenset())

    def names(self) -> Set[str]:
        return self._sets.keys()

    def add(self, name: str, key: str) -> None:
        self._sets.setdefault(name, set()).add(key)

    def discard(self, name: str, key: str) -> None:
        keys = self._sets.get(name, set())
        keys.discard(key)
        if not keys:
            self._sets.pop(name, None)
