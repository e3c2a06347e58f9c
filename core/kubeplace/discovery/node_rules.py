"""Aggregates, traits and inventories from a node's labels."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kubeplace.api import schema
from kubeplace.api.names import MAX_NAME, Json
from kubeplace.api.policy_kinds import RuleSpec
from kubeplace.discovery.nodes import NodeReading
from kubeplace.discovery.providers import FINE, Trouble, inventory
from kubeplace.placement.amounts import ONE, parse_amount
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import (
    CARD_CLASSES,
    DISABLED,
    RESERVED_SUPPLY,
    SPOT_SUPPLY,
    check_trait,
    custom,
)
from kubeplace.placement.trees import SIZED

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_SUPPLY_LABELS = (
    "kubeplace.io/supply",
    "karpenter.sh/capacity-type",
    "eks.amazonaws.com/capacityType",
    "kubernetes.azure.com/scalesetpriority",
)
_SUPPLIES = {"spot": SPOT_SUPPLY, "reserved": RESERVED_SUPPLY}


def check_rule(rule: RuleSpec) -> None:
    """Raise InputError if the rule is wrong whatever a node's labels are."""
    totals = [entry.total for entry in rule.inventories]
    for field, texts in (("aggregates", rule.aggregates), ("traits", rule.traits), ("inventories", totals)):
        with schema.reading(f"spec.{field}"):
            for text in texts:
                if set("{}") & set(_PLACEHOLDER.sub("", text)):
                    raise InputError(f"{quote(text)} has a stray brace")
            anything = {key: "1" for text in texts for key in _PLACEHOLDER.findall(text)}
            _apply(RuleSpec().model_copy(update={field: getattr(rule, field)}), anything, "node", {})


def ruled(reading: NodeReading, labels: Mapping[str, str], rules: Mapping[str, RuleSpec]) -> NodeReading:
    """Return the reading with the node's supply trait, and what the NodeRules that select it add.

    Of several rules for one class, the first by name wins. A rule that fails becomes the root's trouble.
    """
    supply = next((labels[key] for key in _SUPPLY_LABELS if key in labels), "")
    supply = supply or ("spot" if labels.get("cloud.google.com/gke-spot") == "true" else "")
    if not (reading.manifests and (rules or supply)):
        return reading
    *below, root = reading.manifests
    name = root["metadata"]["name"]
    problems = []
    inventories: dict[str, Json] = {}
    sets = {"traits": set(root["spec"].get("traits", ())), "aggregates": set[str]()}
    sets["traits"].update(filter(None, [_SUPPLIES.get(supply.lower())]))
    for rule_name, rule in sorted(rules.items()):
        if rule.node_selector.items() <= labels.items():
            try:
                inventories = _apply(rule, labels, name, sets) | inventories
            except InputError as error:
                problems.append(f"NodeRule {rule_name}: {error}")
    if any(len(found) > schema.MAX_ENTRIES for found in sets.values()):
        # The API server would refuse it. With only some of them it might escape its isolation.
        problems.append(f"its NodeRules give it more than {schema.MAX_ENTRIES} aggregates or traits")
        sets = {"traits": {*root["spec"].get("traits", ()), DISABLED}}
    root = root | {"spec": root["spec"] | {key: sorted(found) for key, found in sets.items() if found}}
    troubles = {name: Trouble("RuleFailed", "; ".join(problems))} if problems else {}
    return replace(
        reading, manifests=[*inventories.values(), *below, root], troubles=troubles | reading.troubles
    )


def _apply(
    rule: RuleSpec, labels: Mapping[str, str], node: str, sets: dict[str, set[str]]
) -> dict[str, Json]:
    """Add the rule's aggregates and traits to `sets`, and return its inventories by class.

    The sets come first, so that a bad amount cannot take a node out of its isolation.
    """

    def filled(text: str, *, as_trait: bool = False) -> str | None:
        if not set(_PLACEHOLDER.findall(text)) <= labels.keys():
            return None
        spelled = (lambda value: custom(value).removeprefix("CUSTOM_")) if as_trait else str
        return _PLACEHOLDER.sub(lambda match: spelled(labels[match[1]]), text)

    aggregates = filter(None, map(filled, rule.aggregates))
    sets.setdefault("aggregates", set()).update(name[:MAX_NAME] for name in aggregates)
    traits = (filled(text, as_trait=True) for text in rule.traits)
    sets.setdefault("traits", set()).update(check_trait(trait) for trait in traits if trait)
    inventories = {}
    for entry in rule.inventories:
        if entry.resource_class in SIZED | CARD_CLASSES:
            raise InputError(f"{entry.resource_class} comes from the node itself")
        total = filled(entry.total)
        if total is not None:
            amount = parse_amount(total)
            units = FINE if amount % ONE else {}
            inventories[entry.resource_class] = inventory(node, entry.resource_class, amount, units)
    return inventories
