"""YAML that a tenant wrote, read with libyaml, which is many times faster than PyYAML's own parser.

libyaml refuses a few spellings that PyYAML reads, such as `{a:[1]}`. Only those go to PyYAML's parser.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

import yaml
from yaml.constructor import SafeConstructor

from kubeplace.placement.errors import InputError

MAX_DEPTH = 16
# PyYAML's scanner looks ahead of its events, at a cost that is the square of the open brackets.
_MAX_OPEN_BRACKETS = 2 * MAX_DEPTH
_ONLY_LIBYAML_REFUSES = (
    "found unexpected ':'",
    "found a tab character where an indentation space is expected",
    "found invalid Unicode character escape code",
    "found unknown directive name",
    "found incompatible YAML document",
)

_Result = TypeVar("_Result")


class TooDeepError(InputError):
    def __init__(self) -> None:
        super().__init__(f"it is nested past the limit of {MAX_DEPTH}")


class _Constructor(SafeConstructor):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise InputError(f"a key stands twice in the map at line {node.start_mark.line + 1}")
        return mapping

    def construct_yaml_int(self, node: yaml.ScalarNode) -> int:
        number = super().construct_yaml_int(node)
        try:
            # Python reads any number of hexadecimal digits, but could not print them in a message.
            str(number)
        except ValueError:
            raise InputError(f"the number at line {node.start_mark.line + 1} has too many digits") from None
        return number


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_yaml_int)  # type: ignore[type-var]


class _SlowLoader(_Constructor, yaml.SafeLoader):
    def fetch_flow_collection_start(self, token_class: type[yaml.Token]) -> None:
        if self.flow_level >= _MAX_OPEN_BRACKETS:
            raise TooDeepError
        super().fetch_flow_collection_start(token_class)


_FastLoader = type("_FastLoader", (_Constructor, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), {})


def with_loader(read: Callable[[Any], _Result]) -> _Result:
    """Returns what `read` makes of a safe loader class. It is called again if only libyaml objects."""
    try:
        return read(_FastLoader)
    except yaml.MarkedYAMLError as error:
        if error.problem == "exceeded maximum nesting depth":
            raise TooDeepError from None
        if error.problem in _ONLY_LIBYAML_REFUSES:
            # PyYAML overflows on an escape far beyond Unicode, for which libyaml's error is the right one.
            with suppress(OverflowError):
                return read(_SlowLoader)
        raise
