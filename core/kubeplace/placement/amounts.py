"""Kubernetes quantities as integer thousandths."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from kubeplace.placement.errors import InputError, quote

Amount: TypeAlias = int
# A figure that no rounding may change, such as a seventh of a card.
Exact: TypeAlias = int | Fraction

ONE: Amount = 1000
# Thousandths of this, and sums of a few, still fit the 64-bit arrays that weighers work on.
MAX_UNITS = 10**15

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII)
_MAX_LENGTH = 64
_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num kMGTPE", start=-3)},
    **{f"{prefix}i": Fraction(1024**power) for power, prefix in enumerate("KMGTPE", start=1)},
}


def parse_quantity(value: object) -> Fraction:
    """The exact value of a quantity such as `2`, `500m` or `10Gi`."""
    text = str(value).strip() if type(value) in (str, int, float) else ""
    exact = _parse(text) if len(text) <= _MAX_LENGTH else None
    if exact is None:
        raise InputError(f"{quote(value)} is not a quantity such as 2, 500m or 10Gi")
    if exact < 0:
        raise InputError(f"{quote(value)} is negative")
    return exact


@lru_cache(maxsize=4096)
def _parse(text: str) -> Fraction | None:
    match = _QUANTITY.fullmatch(text)
    if not match:
        return None
    number, exponent, suffix = match.groups()
    return Fraction(number) * (_SUFFIXES[suffix] if suffix else Fraction(10) ** int(exponent or 0))


def parse_amount(value: object) -> Amount:
    exact = parse_quantity(value)
    amount, remainder = divmod(exact.numerator * ONE, exact.denominator)
    if remainder:
        raise InputError(f"{quote(value)} is finer than 1m, the smallest amount")
    if amount > MAX_UNITS * ONE:
        raise InputError(f"{quote(value)} is above 1P, the largest amount")
    return amount


def format_amount(amount: Amount) -> str:
    if amount % ONE == 0:
        return str(amount // ONE)
    if amount < 1000 * ONE:
        return f"{amount}m"
    # 96586273m would be misread at a glance.
    return f"{amount // ONE}.{amount % ONE:03d}".rstrip("0")


def to_json(amount: Amount) -> int | str:
    """A whole amount as a number, as Placement writes it; any other as a quantity."""
    return amount // ONE if amount % ONE == 0 else format_amount(amount)
