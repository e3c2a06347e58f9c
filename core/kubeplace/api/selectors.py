"""Label selectors, as kubectl's -l and as manifests write them."""

import re
from collections.abc import Iterable, Mapping

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.policy.conditions import as_number

_KEY, _VALUE = r"[\w./-]+", r"[\w.-]*"
# Blanks are matched possessively: two runs of them around an empty part could be split in every way.
_TERM = re.compile(
    rf"\s*+(?:(!?)\s*+({_KEY})"
    rf"|({_KEY})\s*+(==?|!=)\s*+({_VALUE})"
    rf"|({_KEY})\s++(in|notin)\s*+\(([\w.,\s-]*)\))\s*+(?:,|$)"
)


def parse_selector(text: str) -> Json:
    expressions = []
    at, end = 0, len(text.rstrip())
    while at < end:
        match = _TERM.match(text, at)
        if not match:
            raise InputError(f"{quote(text)} is not a selector such as 'app=x,tier!=test'")
        negated, bare, key, sign, value, listed, word, values = match.groups()
        if bare:
            expressions.append({"key": bare, "operator": "DoesNotExist" if negated else "Exists"})
        else:
            operator = "NotIn" if sign == "!=" or word == "notin" else "In"
            given = [value] if key else [one.strip() for one in values.split(",")]
            expressions.append({"key": key or listed, "operator": operator, "values": given})
        at = match.end()
    return {"matchExpressions": expressions}


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """Return whether the labels match. As in Kubernetes, None selects nothing and `{}` everything."""
    if selector is None:
        return False
    wanted = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and meets(selector.get("matchExpressions") or (), labels)


def meets(expressions: Iterable[Json], labels: Mapping[str, str]) -> bool:
    return all(
        _holds(one["operator"], labels.get(one["key"]), one.get("values") or []) for one in expressions
    )


def _holds(operator: str, value: str | None, values: list[str]) -> bool:
    if operator in ("Gt", "Lt"):
        difference = as_number(value) - as_number(values[0])
        return difference > 0 if operator == "Gt" else difference < 0
    found = value in values if operator in ("In", "NotIn") else value is not None
    return found == (operator in ("In", "Exists"))
