"""The TOSCA form: a node type whose properties are performance units."""

import re
from typing import Any

from toscaparser.common.exception import TOSCAException
from toscaparser.elements.constraints import Constraint, Schema
from toscaparser.elements.nodetype import NodeType

from kubeplace.placement.errors import InputError, quote
from kubeplace.policy.characters import Character, Condition, PerformanceUnit, joined
from kubeplace.workload.characters.text import parse_formula
from kubeplace.workload.characters.units import NAME, checked_weight, metric_name

_ROOT = "tosca.nodes.Root"
_LARGEST = 1e18
_COMPARISONS = {
    Constraint.EQUAL: "=",
    Constraint.GREATER_THAN: ">",
    Constraint.GREATER_OR_EQUAL: ">=",
    Constraint.LESS_THAN: "<",
    Constraint.LESS_OR_EQUAL: "<=",
}
_CONSTRAINTS = (*_COMPARISONS, Constraint.IN_RANGE, Constraint.VALID_VALUES)
_PROPERTY_KEYS = (
    Schema.TYPE,
    Schema.REQUIRED,
    Schema.DESCRIPTION,
    Schema.CONSTRAINTS,
    Schema.STATUS,
    "weight",
)


def read_tosca(document: dict[Any, Any]) -> Character:
    """Return the character of a node type, given alone or under `node_types` in a file of definitions."""
    if "imports" in document:
        raise InputError("imports is refused: a character stands by itself")
    types = document.get("node_types", document)
    if not isinstance(types, dict) or len(types) != 1:
        raise InputError("the TOSCA form is one node type, under its name")
    ((name, definition),) = types.items()
    parent = definition.get("derived_from") if isinstance(definition, dict) else None
    if not isinstance(name, str) or parent != _ROOT:
        raise InputError(f"the node type {quote(name)} must have derived_from: {_ROOT}")
    try:
        NodeType(name, types)
    except (TOSCAException, KeyError) as error:
        raise InputError(f"the node type {quote(name)}: {error}") from None
    stated = definition.get("properties")
    if not (stated and isinstance(stated, dict)):
        raise InputError(f"the node type {quote(name)} needs a map of properties")
    properties = _properties(stated)
    formula = definition.get("description")
    if formula is None:
        return Character(name, joined(list(properties.values()), either=False))
    if not isinstance(formula, str):
        raise InputError("description is the formula, and needs quotes if it starts with a brace")
    try:
        return Character(name, parse_formula(formula, properties))
    except InputError as error:
        raise InputError(f"description, which is the formula, {error}") from None


def _properties(stated: dict[Any, Any]) -> dict[str, Condition]:
    properties: dict[str, Condition] = {}
    for key, schema in stated.items():
        try:
            if not (isinstance(key, str) and re.fullmatch(NAME, key)) or metric_name(key) in properties:
                raise InputError("it must be a metric's name, and stand once")
            properties[metric_name(key)] = _property(metric_name(key), schema)
        except (TOSCAException, InputError) as error:
            raise InputError(f"the property {quote(key)}: {error}") from None
    return properties


def _property(metric: str, stated: object) -> Condition:
    if not (isinstance(stated, dict) and isinstance(stated.get(Schema.CONSTRAINTS), list)):
        raise InputError("it needs a type and a list of constraints")
    unknown = [key for key in stated if key not in _PROPERTY_KEYS]
    if unknown:
        raise InputError(f"{quote(unknown[0])} is unknown; there are {', '.join(_PROPERTY_KEYS)}")
    schema = Schema(metric, stated)
    # TOSCA's sizes are decimal and ours are binary, so one would be misread as the other.
    if schema.type not in (Schema.INTEGER, Schema.FLOAT):
        raise InputError(
            f"its type is {quote(schema.type)}, and must be integer or float, in the metric's unit"
        )
    for constraint in stated[Schema.CONSTRAINTS] or [None]:
        if not (
            isinstance(constraint, dict) and len(constraint) == 1 and next(iter(constraint)) in _CONSTRAINTS
        ):
            raise InputError(f"the constraint {quote(constraint)} must be one of {', '.join(_CONSTRAINTS)}")
    weight = checked_weight(stated.get("weight", 0))
    return joined([_constraint(metric, one, weight) for one in schema.constraints], either=False)


def _constraint(metric: str, constraint: Any, weight: int) -> Condition:
    def unit(comparison: str, value: object) -> Condition:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _LARGEST:
            raise InputError(f"{constraint.constraint_key} has {quote(value)}, which is not a number")
        return PerformanceUnit(metric, comparison, float(value), weight)

    kind, value = constraint.constraint_key, constraint.constraint_value
    if kind == Constraint.IN_RANGE:
        return joined([unit(">=", value[0]), unit("<=", value[1])], either=False)
    if kind == Constraint.VALID_VALUES:
        if not (value and isinstance(value, list)):
            raise InputError("valid_values must be a list of numbers")
        return joined([unit("=", one) for one in value], either=True)
    return unit(_COMPARISONS[kind], value)
