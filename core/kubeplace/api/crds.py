"""CustomResourceDefinitions from the models. `python -m kubeplace.api.crds FOLDER...` writes them."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from kubeplace.api.audits import ActionPlan, Audit
from kubeplace.api.custom_names import CustomName
from kubeplace.api.names import GROUP, VERSION, Json
from kubeplace.api.node_templates import NodeTemplate
from kubeplace.api.policy_kinds import Aggregate, Flavor, NodeRule, PlacementPolicy, ServerGroup
from kubeplace.api.quotas import PlacementQuota
from kubeplace.api.reports import DeviceReport
from kubeplace.api.reservations import Reservation
from kubeplace.api.resources import Allocation, Inventory, ResourceProvider
from kubeplace.api.run_histories import RunHistory
from kubeplace.api.schema import Resource
from kubeplace.api.usage_records import UsageRecord

KINDS: tuple[type[Resource], ...] = (
    ResourceProvider,
    Inventory,
    Allocation,
    DeviceReport,
    PlacementPolicy,
    Flavor,
    ServerGroup,
    Aggregate,
    NodeRule,
    CustomName,
    Reservation,
    Audit,
    ActionPlan,
    PlacementQuota,
    NodeTemplate,
    UsageRecord,
    RunHistory,
)


class _Structural(GenerateJsonSchema):
    """Generates a CRD's schema: optional means absent, and only defaults meant for the API server stay."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Describe each field by its docstring. Pydantic's own option reads the source at every import."""
        generated, model = super().model_schema(schema), schema["cls"]
        for name, field in model.model_fields.items():
            owner = next(base for base in model.__mro__ if name in inspect.get_annotations(base))
            text = _field_docstrings(owner.__module__).get((owner.__name__, name))
            if text:
                generated["properties"][field.alias]["description"] = text
        return generated


@cache
def _field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """Return the docstrings of a module's fields, by the names of the class and the field."""
    found = {}
    for model in ast.parse(inspect.getsource(sys.modules[module])).body:
        for pair in pairwise(model.body if isinstance(model, ast.ClassDef) else ()):
            match model, *pair:
                case ast.ClassDef(owner), ast.AnnAssign(ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                    found[owner, field] = inspect.cleandoc(text)
    return found


def _inline(node: Any, definitions: Json) -> Any:
    if isinstance(node, list):
        return [_inline(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]] | node
    return {
        key: _inline(value, definitions)
        for key, value in node.items()
        if key not in ("$ref", "$defs", "title")
    }


def definition(kind: type[Resource]) -> Json:
    generated = kind.model_json_schema(schema_generator=_Structural)
    schema = _inline(generated, generated["$defs"])
    envelope = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    schema["properties"] = envelope | schema["properties"]
    columns = [
        {"name": heading, "type": "string", "jsonPath": path} | ({"priority": 1} if wide else {})
        for heading, path, wide in kind.columns
    ]
    columns.append({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.__name__,
                "plural": kind.plural,
                "singular": kind.__name__.lower(),
                "shortNames": [kind.short_name],
                "categories": ["kubeplace"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": {"status": {}} if "status" in kind.model_fields else {},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def files() -> dict[str, str]:
    header = "# Generated from the models in kubeplace.api by `make crds`.\n"
    return {
        f"{kind.plural}.yaml": header + yaml.safe_dump(definition(kind), sort_keys=False, width=110)
        for kind in KINDS
    }


if __name__ == "__main__":
    for file_name, text in files().items():
        for folder in sys.argv[1:]:
            Path(folder, file_name).write_text(text)
