"""Nova's conditions on an extra spec's value, such as `>= 4` or `<or> a <or> b`."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from kubeplace.placement.errors import InputError, quote

ORDERS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def as_number(value: object) -> float:
    """Return the value as a float, or NaN if it is not a number."""
    with suppress(TypeError, ValueError):
        return float(value)  # type: ignore[arg-type]
    return math.nan


@lru_cache(maxsize=64)
def condition(text: str) -> Callable[[str], bool]:
    sign, *words = text.split() or [""]
    if sign == "<all-in>" and words:
        distinct = frozenset(words)
        return lambda value: all(word in value for word in distinct)
    if sign == "<or>" and words and set(words[1::2]) <= {sign} and len(words) % 2:
        return frozenset(words[::2]).__contains__
    if sign == "<in>" and len(words) == 1:
        return lambda value: words[0] in value
    if sign[:1] == "s" and sign[1:] in ORDERS and len(words) == 1:
        return lambda value: bool(ORDERS[sign[1:]](value, words[0]))
    # Nova's `=` means "at least".
    order = ORDERS.get(">=" if sign == "=" else sign)
    wanted = as_number(words[0]) if len(words) == 1 else math.nan
    if order and not math.isnan(wanted):
        return lambda value: not math.isnan(number := as_number(value)) and bool(order(number, wanted))
    if sign.removeprefix("s").startswith(("<", ">", "=", "!=")):
        raise InputError(
            f"{quote(text)} is no condition such as '>= 4', 's== a', '<in> a' or '<or> a <or> b'"
        )
    return text.__eq__
