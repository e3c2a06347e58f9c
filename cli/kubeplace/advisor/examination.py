"""Gathers what the doctor's checks read, with the caller's rights, and asks what the accounts may do."""

from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus

from kubeplace.advisor import doctor
from kubeplace.advisor.doctor import Symptom
from kubeplace.api.manifests import parse_manifests
from kubeplace.api.names import GROUP, Json
from kubeplace.cluster import reviews
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.snapshot import list_all
from kubeplace.placement.errors import InputError

_OURS = {"labelSelector": "app.kubernetes.io/name=kubeplace"}
_OTHERS_RIGHTS = "other accounts' rights"
_RBAC = "rbac.authorization.k8s.io"
# Each is "verb group resource[/subresource]"; the core group is a dot.
_TO_INSTALL = (
    "create apiextensions.k8s.io customresourcedefinitions",
    f"create {_RBAC} clusterroles",
    f"create {_RBAC} clusterrolebindings",
    "create apps deployments",
    "create apps daemonsets",
)
_SERVERS = (
    *(f"{verb} {GROUP} allocations" for verb in ("watch", "create", "patch", "delete")),
    *(
        f"watch {GROUP} {plural}"
        for plural in ("resourceproviders", "inventories", "placementpolicies", "placementquotas")
    ),
    *(f"watch . {plural}" for plural in ("pods", "nodes", "namespaces")),
    "watch batch jobs",
    "patch . pods",
)
_NEEDED = {
    "extender": (*_SERVERS, "create . pods/binding"),
    "operator": (
        *_SERVERS,
        f"patch {GROUP} resourceproviders",
        f"patch {GROUP} inventories",
        f"watch {GROUP} reservations",
    ),
    "agent": ("watch . pods", "watch . nodes", f"get {GROUP} allocations", f"patch {GROUP} devicereports"),
}


def _attributes(right: str) -> Json:
    verb, group, resource = right.split()
    plural, _, part = resource.partition("/")
    return {
        "resourceAttributes": {
            "verb": verb,
            "group": group.strip("."),
            "resource": plural,
            "subresource": part,
        }
    }


def _named(rights: list[str]) -> str:
    return ", ".join(f"{right.split()[0]} {right.split()[2]}" for right in rights)


class Examination:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._hidden: list[str] = []

    async def symptoms(self) -> list[Symptom]:
        found = await self._all()
        if self._hidden:
            problem = f"you may not read {', '.join(self._hidden)}, so the checks that need them did not run"
            found.append(Symptom("Permissions", "you", problem, "run this as a cluster administrator"))
        return sorted(set(found))

    async def _all(self) -> list[Symptom]:
        server = (await self._client.call("GET", "/version"))["gitVersion"]
        found = [*doctor.of_versions(server, await self._list("deployments", _OURS))]
        found += doctor.of_definitions(await self._list("customresourcedefinitions"))
        for holder in await self._list("configmaps", _OURS):
            if text := holder.get("data", {}).get("config.yaml"):
                found += of_scheduler_file(f"configmap/{holder['metadata']['name']}", text)
        reports = {one["metadata"]["name"]: one["spec"] for one in await self._list("devicereports")}
        slices = defaultdict[str, list[Json]](list)
        for one in await self._list("resourceslices"):
            slices[one["spec"].get("nodeName", "")].append(one)
        for node in await self._list("nodes"):
            name = node["metadata"]["name"]
            found += doctor.of_node(node, reports.get(name, {}), slices[name])
        return found + await self._of_rights()

    async def _list(self, plural: str, selectors: dict[str, str] | None = None) -> list[Json]:
        try:
            return await list_all(self._client, "", plural, selectors)
        except ClusterError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            self._hidden += [plural] * (error.status == HTTPStatus.FORBIDDEN)
            return []

    async def _of_rights(self) -> list[Symptom]:
        """The accounts' once it is installed, and before that the caller's own."""
        found, client = [], self._client
        bindings = await self._list("clusterrolebindings", _OURS)
        for binding in bindings:
            needed = _NEEDED.get(binding["metadata"]["labels"].get("app.kubernetes.io/component"), ())
            for subject in binding.get("subjects", ()):
                user = {"user": f"system:serviceaccount:{subject.get('namespace')}:{subject['name']}"}
                if lacking := await self._lacking(user, needed):
                    cure = "run `helm upgrade` with this release's chart, which restores its roles"
                    found.append(
                        Symptom(
                            "Permissions",
                            f"serviceaccount/{subject['name']}",
                            f"it may not {_named(lacking)}",
                            cure,
                        )
                    )
        address = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        mine = {
            r: await client.create(address, {"spec": _attributes(r)})
            for r in (() if bindings else _TO_INSTALL)
        }
        if lacking := [right for right, review in mine.items() if not review["status"]["allowed"]]:
            problem = f"you may not {_named(lacking)}, which the chart needs"
            found.append(Symptom("Permissions", "you", problem, "have a cluster administrator install it"))
        return found

    async def _lacking(self, user: Json, rights: Sequence[str]) -> list[str]:
        try:
            return [r for r in rights if not await reviews.permits(self._client, user, _attributes(r))]
        except ClusterError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            self._hidden += [_OTHERS_RIGHTS] * (_OTHERS_RIGHTS not in self._hidden)
            return []


def of_scheduler_file(subject: str, text: str) -> list[Symptom]:
    try:
        (config,) = (
            one for one in parse_manifests(text) if "extenders" in one or "profiles" in one or "kind" in one
        )
        return list(doctor.of_scheduler(subject, config))
    except (InputError, ValueError, TypeError, AttributeError) as error:
        problem = f"it is not one KubeSchedulerConfiguration: {error}"
        return [Symptom("Scheduler", subject, problem, "compare it with what `helm get notes` prints")]
