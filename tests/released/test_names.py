"""A program that was written against a release finds every name, and can call it as it did."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore:.*has moved:DeprecationWarning")


def released():
    for frozen in sorted(Path(__file__).parent.glob("*.txt")):
        for block in re.split(r"\n(?=\w)", frozen.read_text())[1:]:
            module, *lines = block.splitlines()
            yield pytest.param(module, [line.split() for line in lines], id=f"{frozen.stem} {module}")


def check_calls(target, parameters):
    """The call with every argument by name, and those with the fewest and the most by position."""
    positional, _, keywords = re.sub(r"\*\*\w+,?", "", parameters).partition("*")
    positional, keywords = positional.split(","), keywords.split(",")
    is_variadic, keywords = bool(keywords[0]), keywords[1:]
    signature = inspect.signature(target)
    own = [None] * ("self" in signature.parameters)

    def by_name(names, *, required=False):
        return {name.rstrip("="): None for name in names if name and not (required and name.endswith("="))}

    signature.bind(*own, *by_name(positional, required=True), **by_name(keywords, required=True))
    signature.bind(*own, *by_name(positional), *[None] * is_variadic, **by_name(keywords))
    signature.bind(*own, **by_name(positional), **by_name(keywords))


def fields_of(kind):
    return {name for base in kind.__mro__ for name in getattr(base, "__annotations__", ())}


@pytest.mark.parametrize(("module", "entries"), list(released()))
def test_every_released_name_is_there_with_its_parameters(module, entries):
    imported = importlib.import_module(module)
    for first, *members in entries:
        owner = getattr(imported, first.partition("(")[0])
        for entry in (first, *members):
            name, called, parameters = entry.rstrip(")").partition("(")
            if name.startswith(".") and name[1:] in fields_of(owner):
                continue
            target = getattr(owner, name[1:]) if name.startswith(".") else owner
            if called:
                try:
                    check_calls(target, parameters)
                except TypeError as error:
                    pytest.fail(f"{first.partition('(')[0]} {entry}: {error}")
