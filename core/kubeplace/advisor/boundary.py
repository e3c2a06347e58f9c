"""What a tenant may suppose. An answer about anything else would tell of other tenants."""

from collections.abc import Iterable

from kubeplace.advisor.supposed import SupposedWorkload
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.scheduling.node_filters import required_terms
from kubeplace.scheduling.snapshot import Snapshot


def looks_at_other_namespaces(pod: Json) -> bool:
    """Return whether where it fits depends on the labels of other namespaces' pods."""
    terms = (term for kind in ("podAffinity", "podAntiAffinity") for term in required_terms(pod, kind))
    own = {pod["metadata"].get("namespace")}
    return any(
        "namespaceSelector" in term or not own.issuperset(term.get("namespaces", ())) for term in terms
    )


def check_workloads(world: Snapshot, workloads: Iterable[SupposedWorkload]) -> None:
    """Raise InputError for a workload that the snapshot's viewer may not ask about."""
    for workload in workloads if world.viewer else ():
        pods = [*workload.pods, *filter(None, [workload.example])]
        subject = f"{workload.kind} {quote(workload.name)}"
        if not (
            world.sees(workload.name) and all(pod["metadata"]["namespace"] == world.viewer for pod in pods)
        ):
            raise InputError(f"{subject} is not of your namespace")
        if any(map(looks_at_other_namespaces, pods)):
            raise InputError(f"{subject} has an affinity to other namespaces' pods, which you may not see")


def check_objects(world: Snapshot, objects: Iterable[Json], namespaced_kinds: Iterable[str]) -> None:
    """Raise InputError for an object of another namespace, or of the whole cluster."""
    for item in objects if world.viewer else ():
        if item["kind"] not in namespaced_kinds or item["metadata"]["namespace"] != world.viewer:
            raise InputError(f"{item['kind']} {quote(item['metadata']['name'])} is not of your namespace")
