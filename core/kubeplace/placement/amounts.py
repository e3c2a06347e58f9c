"""Kubernetes quantities as integer thousandths."""

import re
from fractions import Fraction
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
# Each as a numerator and a denominator.
_SUFFIXES = {
    **{suffix: (1, 1000**power) for power, suffix in enumerate("mun", start=1)},
    **{suffix: (1000**power, 1) for power, suffix in enumerate("kMGTPE", start=1)},
    **{f"{prefix}i": (1024**power, 1) for power, prefix in enumerate("KMGTPE", start=1)},
}


def parse_quantity(value: object) -> Fraction:
    """The exact value of a quantity such as `2`, `500m` or `10Gi`."""
    return Fraction(*parse_ratio(value))


def parse_ratio(value: object) -> tuple[int, int]:
    """Return a quantity as a numerator and a denominator, which is several times quicker than a Fraction."""
    text = str(value).strip() if type(value) in (str, int, float) else ""
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not match:
        raise InputError(f"{quote(value)} is not a quantity such as 2, 500m or 10Gi")
    number, exponent, suffix = match.groups()
    whole, _, decimals = number.partition(".")
    digits, power = int(whole + decimals), int(exponent or 0) - len(decimals)
    if digits < 0:
        raise InputError(f"{quote(value)} is negative")
    times, over = _SUFFIXES[suffix] if suffix else (1, 1)
    return (digits * times * 10**power, over) if power >= 0 else (digits * times, over * 10**-power)


def parse_amount(value: object) -> Amount:
    if type(value) is int and 0 <= value <= MAX_UNITS:
        return value * ONE
    numerator, denominator = parse_ratio(value)
    amount, remainder = divmod(numerator * ONE, denominator)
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
