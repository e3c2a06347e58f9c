"""Finds the pod or the workload that a name means in a snapshot, and explains it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from kubeplace.advisor import explain_workload
from kubeplace.advisor.answers import Explanation, WorkloadAnswer
from kubeplace.advisor.claim_users import claim_names
from kubeplace.advisor.explain import bound, finished, pending
from kubeplace.advisor.gangs import GangAnswers
from kubeplace.advisor.supposed import is_workload
from kubeplace.advisor.workload_names import WorkloadName, kind_words, workload_name
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.scheduling.snapshot import Snapshot, key_of, name_of
from kubeplace.workload.owners.kinds import kind_of
from kubeplace.workload.pods import read_pod

# What may stand before a pod's name, besides its namespace.
POD_WORDS = "", "pod", "pods", "po"


class Explanations:
    """`starts` is the result of `forecast`. Without a namespace, a name is sought in all of them.

    `beside` has what the snapshot lacks: workloads such as Deployments, `GangWaits` events, and newer pods.
    """

    def __init__(self, world: Snapshot, starts: Mapping[str, datetime], beside: Sequence[Json] = ()) -> None:
        self.world, self._starts, self._beside = world, starts, beside
        self._gangs = GangAnswers(world, [item for item in beside if item["kind"] == "Event"])

    def one(self, given: str, namespace: str | None) -> Explanation | WorkloadAnswer:
        scope, _, name = given.rpartition("/")
        where = namespace if scope.lower() in POD_WORDS else scope
        for pod in (*(item for item in self._beside if item["kind"] == "Pod"), *self.world.of_kind("Pod")):
            if pod["metadata"]["name"] == name and where in (None, _namespace_of(pod)):
                return self._of_pod(pod)
        named = workload_name(given)
        if named is None:
            raise no_such_pod(where, name, scope)
        return self.of_workload(named, namespace)

    def waiting(self, counts: Callable[[Json], bool]) -> Iterator[Explanation]:
        unbound = (pod for pod in self.world.pods.values() if not pod["spec"].get("nodeName"))
        return map(self._of_pod, filter(counts, unbound))

    def everything(self, counts: Callable[[Json], bool]) -> Iterator[Explanation | WorkloadAnswer]:
        """Yield the answer for each pod that waits, and for each workload that has no pods."""
        yield from self.waiting(counts)
        for item in filter(is_workload, (*self.world.objects, *self._beside)):
            if not isinstance(item["metadata"].get("labels", {}), dict):
                raise InputError(f"{item['kind']} {name_of(item)}: its labels must be a map")
            named = workload_name(f"{kind_of(item) or item['kind']}/{item['metadata']['name']}")
            if named and counts(item) and not named.pods_in(self.world, _namespace_of(item)):
                answer = explain_workload.without_pods(self.world, str(named), item)
                # A PodGroup is told of with the workload whose pods name it.
                if "fit" in answer:
                    yield answer

    def _of_pod(self, pod: Json) -> Explanation:
        pod = {"spec": {}} | pod
        if read_pod(pod).finished:
            return finished(pod)
        if not pod["spec"].get("nodeName"):
            return pending(self.world, pod, self._starts, self._gangs)
        claims = (claim for claim in self.world.of_kind("Allocation") if name_of(claim) == key_of(pod))
        names = {f"{_namespace_of(pod)}/{name}" for name in claim_names(pod)}
        own = [claim for claim in self.world.of_kind("ResourceClaim") if name_of(claim) in names]
        return bound(pod, next(claims, None), own)

    def of_workload(self, named: WorkloadName, namespace: str | None) -> WorkloadAnswer:
        pods = named.pods_in(self.world, namespace)
        if not pods:
            return explain_workload.without_pods(
                self.world, str(named), object_of(named, (*self._beside, *self.world.objects), namespace)
            )
        own = [pod for pod in pods if _namespace_of(pod) == _namespace_of(pods[0])]
        return explain_workload.of_pods(self.world, str(named), own, self._starts, self._gangs)


def _namespace_of(manifest: Json) -> str:
    return str(manifest["metadata"].get("namespace", "default"))


def object_of(named: WorkloadName, objects: Iterable[Json], namespace: str | None) -> Json:
    for item in objects:
        if named.names(item) and namespace in (None, _namespace_of(item)):
            return item
    raise InputError(f"{_subject(namespace)} no {named.word} {quote(named.name)}, and no pods of one")


def no_such_pod(namespace: str | None, name: str, scope: str) -> InputError:
    message = f"{_subject(namespace)} no pod {quote(name)}"
    if scope.lower() not in POD_WORDS:
        message += f"; nor is {quote(scope)} a kind of workload, which are {', '.join(kind_words())}"
    return InputError(message)


def says_not_found(error: InputError, namespace: str) -> bool:
    """Return whether the error is that nothing has that name. Only its text comes back from a server."""
    return f"{_subject(namespace)} no " in str(error)


def _subject(namespace: str | None) -> str:
    return f"the namespace {namespace} has" if namespace else "the files have"
