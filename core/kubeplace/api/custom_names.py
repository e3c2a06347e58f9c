"""The model of a CustomName, which stores a trait or class that a caller of the Placement API declares."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from kubeplace.api.schema import Model, Resource


class CustomNameSpec(Model):
    kind: Literal["Trait", "ResourceClass"]
    name: Annotated[str, StringConstraints(pattern=r"^CUSTOM_[A-Z0-9_]+$", max_length=255)]


class CustomName(Resource):
    """A custom trait or resource class that `kubeplace rest` knows even while no provider uses it."""

    plural, short_name = "customnames", "cname"
    columns = (("Kind", ".spec.kind", False), ("Declares", ".spec.name", False))

    spec: CustomNameSpec
