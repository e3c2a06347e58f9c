"""/traits and /resource_classes. A custom name exists if a CustomName declares it or something uses it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus

import os_traits

from kubeplace.api.names import Json, derived
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import STANDARD_CLASSES
from kubeplace.rest import bodies
from kubeplace.rest.call import DONE, Call, Reply
from kubeplace.rest.errors import conflict, not_found
from kubeplace.rest.records import NAMES
from kubeplace.rest.store import CLASS, TRAIT, Store

_CUSTOM = re.compile(r"CUSTOM_[A-Z0-9_]{1,248}")


@dataclass(frozen=True)
class Vocabulary:
    kind: str
    noun: str
    route: str
    standard: frozenset[str]

    def used(self, store: Store) -> set[str]:
        return store.terms(f"used {self.kind}")

    def known(self, store: Store) -> set[str]:
        return self.used(store) | store.terms(f"declared {self.kind}") | self.standard

    def check(self, store: Store, names: Iterable[str]) -> None:
        if unknown := set(names) - self.known(store):
            raise InputError(f"there is no {self.noun} {quote(min(unknown))}")

    def existing(self, call: Call) -> str:
        if (name := call.path["name"]) not in self.known(call.store):
            raise not_found(f"{self.noun} {quote(name)}")
        return name

    async def declare(self, call: Call, name: str) -> Reply:
        if not _CUSTOM.fullmatch(name):
            raise InputError(f"{quote(name)} is not CUSTOM_ and A-Z, 0-9, _, in at most 255 characters")
        status = HTTPStatus.NO_CONTENT if name in self.known(call.store) else HTTPStatus.CREATED
        if not call.store.keys(f"declared {self.kind}", name):
            key = derived(f"{self.kind}.{name}".lower().replace("_", "-"))
            await call.writes.seen(await call.writes.create(NAMES, key, {"kind": self.kind, "name": name}))
        return Reply(None, status, f"{self.route}/{name}")

    async def put(self, call: Call) -> Reply:
        return await self.declare(call, call.path["name"])

    async def delete(self, call: Call) -> Reply:
        if (name := self.existing(call)) in self.standard:
            raise InputError(f"{name} is a standard {self.noun}")
        if name in self.used(call.store):
            raise conflict(f"a provider uses the {self.noun} {name}")
        for record in call.store.find(NAMES, f"declared {self.kind}", name):
            await call.writes.delete(record)
        return DONE


TRAITS = Vocabulary(TRAIT, "trait", "/traits", frozenset(os_traits.get_traits()))
CLASSES = Vocabulary(CLASS, "resource class", "/resource_classes", frozenset(STANDARD_CLASSES))


async def list_traits(call: Call) -> Reply:
    given, names = call.parameters("name", "associated"), TRAITS.known(call.store)
    if "name" in given:
        operator, colon, operand = given["name"].partition(":")
        if not colon or operator not in ("in", "startswith"):
            raise InputError("name must start with in: or startswith:")
        names = (
            names & {*operand.split(",")} if operator == "in" else {n for n in names if n.startswith(operand)}
        )
    if "associated" in given:
        if (associated := given["associated"].lower()) not in ("true", "false"):
            raise InputError("associated must be true or false")
        used = TRAITS.used(call.store)
        names = names & used if associated == "true" else names - used
    return Reply({"traits": sorted(names)})


async def show_trait(call: Call) -> Reply:
    TRAITS.existing(call)
    return DONE


def _class(name: str) -> Json:
    return {"name": name, "links": [{"rel": "self", "href": f"{CLASSES.route}/{name}"}]}


async def list_classes(call: Call) -> Reply:
    return Reply({"resource_classes": [_class(name) for name in sorted(CLASSES.known(call.store))]})


async def show_class(call: Call) -> Reply:
    return Reply(_class(CLASSES.existing(call)))


async def create_class(call: Call) -> Reply:
    name = call.body(bodies.Named).name
    if name in CLASSES.known(call.store) - CLASSES.standard:
        raise conflict(f"the resource class {name} exists")
    return await CLASSES.declare(call, name)
