"""Metrics, their units, and weights."""

import re
from collections.abc import Iterable
from fractions import Fraction

from kubeplace.placement.errors import InputError, quote

NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
NUMBER = r"[+-]?([0-9]{1,18}(\.[0-9]{0,18})?|\.[0-9]{1,18})"
WEIGHTS = range(-20, 20)

# For each unit that a metric has, what other units are in it. As in Nova, MB and GB are binary.
_SCALES: dict[str, dict[str, Fraction | int]] = {
    "Cores": {"cores": 1, "core": 1},
    "%": {"%": 1},
    "MB": {"kb": Fraction(1, 1024), "mb": 1, "gb": 1024, "tb": 1024**2},
    "counts/s": {"counts/s": 1, "count/s": 1},
}
_SCALES["MB"] |= {f"{unit[0]}{end}": size for unit, size in _SCALES["MB"].items() for end in ("i", "ib")}
# An administrator's own metrics take any unit.
_UNITS = {
    "vcpus": "Cores",
    **dict.fromkeys(("cpu_util", "gpu_util"), "%"),
    **dict.fromkeys(("memory", "memory.usage", "gpu.memory.usage"), "MB"),
    "disk.device.iops": "counts/s",
}
_STATED = re.compile(rf"\s*(?P<name>{NAME})\s*=\s*(?P<number>{NUMBER})\s*+(?P<unit>[A-Za-z%/]*)\s*")


def metric_name(text: str) -> str:
    return text.lower()


def in_own_unit(metric: str, number: str, unit: str) -> float:
    if not unit:
        return float(number)
    own = _UNITS.get(metric)
    allowed = [_SCALES[own]] if own else _SCALES.values()
    for scales in allowed:
        if unit.lower() in scales:
            return float(Fraction(number) * scales[unit.lower()])
    if own:
        raise InputError(f"{quote(unit)} is no unit of {metric}, which is in {own}")
    raise InputError(f"the unit {quote(unit)} is unknown; there are {', '.join(_SCALES)} and GB")


def checked_weight(weight: object) -> int:
    if type(weight) is not int or weight not in WEIGHTS:
        raise InputError(
            f"the weight {quote(weight)} must be a whole number from {WEIGHTS[0]} to {WEIGHTS[-1]}"
        )
    return weight


def read_values(stated: Iterable[str]) -> dict[str, float]:
    """Return each metric's value in its own unit, from texts such as `memory.usage=2GB`."""
    values: dict[str, float] = {}
    for text in stated:
        match = _STATED.fullmatch(text)
        if not match:
            raise InputError(f"{quote(text)} must be NAME=NUMBER, with an optional unit, as in cpu_util=89.5")
        metric = metric_name(match["name"])
        if metric in values:
            raise InputError(f"{quote(metric)} has two values")
        values[metric] = in_own_unit(metric, match["number"], match["unit"])
    return values
