"""The model of a NodeTemplate."""

from typing import Annotated, Literal

from pydantic import Field

from kubeplace.api import names
from kubeplace.api.names import NATIVE, Json
from kubeplace.api.schema import Label, Model, Name, Resource, Status, reading
from kubeplace.placement.amounts import MAX_UNITS, parse_quantity
from kubeplace.placement.errors import InputError

MAX_NEW_NODES = 200


class Taint(Model):
    key: Label
    value: Label = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class TemplateSpec(Model):
    node_selector: Annotated[dict[str, Label], Field(min_length=1, max_length=64)]
    """The labels by which your autoscaler knows these nodes. They must come to one type of machine."""
    gpus: Annotated[int, Field(ge=1, le=64)]
    gpu_model: Name | None = None
    gpu_memory_mib: Annotated[int, Field(ge=1, le=10**9)] | None = None
    allocatable: Annotated[dict[str, Label], Field(max_length=64)]
    """cpu, memory and so on, in quotes, less what DaemonSets take."""
    labels: Annotated[dict[str, Label], Field(max_length=64)] = {}
    """Others that such a node will have."""
    taints: Annotated[list[Taint], Field(max_length=64)] = []
    max_new_nodes: Annotated[int, Field(ge=0, le=MAX_NEW_NODES)] = 20
    """The most that are asked for at a time. Default: 20."""

    def check(self) -> None:
        """Raise InputError for an allocatable amount that we count and cannot read."""
        for name in (*NATIVE, "pods"):
            text = self.allocatable.get(name, "0")
            with reading(f"spec.allocatable.{name}", text):
                amount = parse_quantity(text)
                if name == "pods" and amount > MAX_UNITS:
                    raise InputError("must be at most 1P")

    def node(self, name: str) -> Json:
        cards = {
            names.GPU_COUNT_LABEL: self.gpus,
            names.GPU_PRODUCT_LABEL: self.gpu_model,
            names.GPU_MEMORY_LABEL: self.gpu_memory_mib,
        }
        labels = {key: str(value) for key, value in cards.items() if value} | self.labels | self.node_selector
        labels |= {names.DEVICES: "managed", "kubernetes.io/hostname": name}
        return {
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux"} | labels},
            "spec": {"taints": [taint.manifest() for taint in self.taints]},
            "status": {"capacity": self.allocatable, "allocatable": self.allocatable},
        }


class TemplateStatus(Status):
    wanted: int = 0
    """New nodes that the waiting pods need."""


class NodeTemplate(Resource):
    """A kind of managed node that an autoscaler can add, and that may not exist yet."""

    plural, short_name = "nodetemplates", "nt"
    columns = (
        ("GPUs", ".spec.gpus", False),
        ("Model", ".spec.gpuModel", False),
        ("Wanted", ".status.wanted", False),
        ("Message", ".status.conditions[0].message", False),
    )

    spec: TemplateSpec
    status: TemplateStatus | None = None
