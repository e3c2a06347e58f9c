"""The model of a UsageRecord."""

from typing import Annotated

from pydantic import Field

from kubeplace.api.schema import Model, Resource, Time

MAX_LINES = 5000

Figure = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class UsageLine(Model):
    namespace: str
    """In a record that is full, the smallest namespaces are summed as (other)."""
    quotas: list[str] = []
    """The PlacementQuotas that the namespace was held to."""
    model: str = ""
    """The cards' model. It is absent for the cost of pods without cards."""
    card_seconds: Figure = 0
    cost: Figure = 0
    cards: Figure = 0
    """What was still held at `until`."""
    cost_per_hour: Figure = 0
    """What that cost."""


class UsageSpec(Model):
    start: Time
    end: Time
    until: Time
    """All use from the start to this moment is counted, and none after it."""
    lines: Annotated[list[UsageLine], Field(max_length=MAX_LINES)] = []


class UsageRecord(Resource):
    """The card-seconds and the cost of one hour or one day. The operator writes it."""

    plural, short_name = "usagerecords", "ur"
    columns = (("Start", ".spec.start", False), ("Until", ".spec.until", False))

    spec: UsageSpec
