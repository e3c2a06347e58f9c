"""Lists the UsageRecords."""

from collections.abc import Callable

import msgspec
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.api.schema import read_spec
from kubeplace.api.usage_records import UsageSpec
from kubeplace.cluster.client import Client
from kubeplace.cluster.watch import Watch


async def each_record(client: Client, visit: Callable[[UsageSpec], None]) -> None:
    """Show the records one at a time, since they can be large. One that cannot be read is logged."""

    def sink(_: str, raw: Raw | None) -> None:
        visit(read_spec(UsageSpec, msgspec.json.decode(raw or b"", type=Json).get("spec")))

    await Watch(client, "usagerecords", sink).relist()
