"""Gathers what the doctor's checks read, with the caller's rights, and asks what the accounts may do."""

from collections import defaultdict
from collections.abc import Sequence
from http import HTTPStatus

from kubeplace.advisor import doctor, kueue_doctor, rights
from kubeplace.advisor.agent_doctor import AUTOSCALER, KUEUE, neighbours_by, of_agent
from kubeplace.advisor.autoscaler_doctor import SCALERS, of_autoscalers
from kubeplace.advisor.doctor import Symptom
from kubeplace.advisor.dra_doctor import of_dra
from kubeplace.advisor.visibility_doctor import API_SERVICES, of_api_services
from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.cluster import reviews
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.optional_kinds import OptionalKind, served_version
from kubeplace.cluster.snapshot import list_all, snapshot
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.manifests import LISTED, parse_manifests

_OURS = {"labelSelector": "app.kubernetes.io/name=kubeplace"}
_AUTOSCALERS_STATUS = {"fieldSelector": "metadata.name=cluster-autoscaler-status"}
_KUEUES = {"labelSelector": "app.kubernetes.io/name=kueue"}
_OTHERS_RIGHTS = "other accounts' rights"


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
        deployments = await self._list("deployments", _OURS)
        found = [*doctor.of_versions(server, deployments)]
        definitions = await self._list("customresourcedefinitions")
        found += doctor.of_definitions(definitions)
        found += of_api_services(await self._list("apiservices", address=API_SERVICES))
        neighbours = neighbours_by(definitions)
        if await self._list("configmaps", _AUTOSCALERS_STATUS):
            neighbours.add(AUTOSCALER)
        for holder in await self._list("configmaps", _OURS):
            if text := holder.get("data", {}).get("config.yaml"):
                found += of_scheduler_file(f"configmap/{holder['metadata']['name']}", text)
        reports = {one["metadata"]["name"]: one["spec"] for one in await self._list("devicereports")}
        slices = defaultdict[str, list[Json]](list)
        for one in await self._list("resourceslices"):
            slices[one["spec"].get("nodeName", "")].append(one)
        nodes = await self._list("nodes")
        for node in nodes:
            name = node["metadata"]["name"]
            found += doctor.of_node(node, reports.get(name, {}), slices[name])
            found += of_agent(node, reports.get(name, {}), neighbours)
        if KUEUE in neighbours:
            found += await self._of_kueue(nodes)
        templates = await self._list("nodetemplates")
        scales = bool(templates or SCALERS & neighbours)
        dra = doctor.has_dra(server) and bool(any(slices.values()) or await self._list("deviceclasses"))
        if scales or dra:
            found += await self._of_snapshot(templates, neighbours, scales=scales, dra=dra)
        return found + await self._of_rights(deployments, dra=doctor.has_dra(server))

    async def _of_kueue(self, nodes: Sequence[Json]) -> list[Symptom]:
        placeholders = await self._list("pods", {"labelSelector": names.PLACEHOLDER})
        found = [*kueue_doctor.of_our_pods([*await self._list("pods", _OURS), *placeholders])]
        bindings = await self._list("clusterrolebindings", _OURS)
        homes = {subject.get("namespace") for one in bindings for subject in one.get("subjects", ())}
        ours = [one for one in await self._list("namespaces") if one["metadata"]["name"] in homes]
        for holder in await self._list("configmaps", _KUEUES):
            if kueue_doctor.SETTINGS in holder.get("data", {}):
                found += kueue_doctor.of_settings(holder, ours)
        queues = await self._list_of_kueue("clusterqueues")
        for flavor in await self._list_of_kueue("resourceflavors"):
            found += kueue_doctor.of_flavor(flavor, queues, nodes)
        return found

    async def _list_of_kueue(self, plural: str) -> list[Json]:
        version = await served_version(self._client, OptionalKind(names.KUEUE, plural))
        return await self._list(plural, address=f"/apis/{version}/{plural}") if version else []

    async def _of_snapshot(
        self, templates: Sequence[Json], neighbours: set[str], *, scales: bool, dra: bool
    ) -> list[Symptom]:
        try:
            objects = await snapshot(self._client)
        except ClusterError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            self._hidden.append("the pods, the nodes or the ledger")
            return []
        # A snapshot does without these if it may not list them.
        if dra and not any(
            item["kind"] == LISTED and item["metadata"]["name"] == "ResourceClaim" for item in objects
        ):
            self._hidden.append("resourceclaims")
        world = Snapshot(objects)
        found = list(of_autoscalers(world, templates, neighbours)) if scales else []
        return [*found, *of_dra(world)] if dra else found

    async def _list(
        self, plural: str, selectors: dict[str, str] | None = None, address: str = ""
    ) -> list[Json]:
        try:
            return await list_all(self._client, "", plural, selectors, address=address)
        except ClusterError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
            if error.status == HTTPStatus.FORBIDDEN and plural not in self._hidden:
                self._hidden.append(plural)
            return []

    async def _of_rights(self, deployments: Sequence[Json], *, dra: bool) -> list[Symptom]:
        """Return the rights that our accounts lack or, before installing, that the caller lacks."""
        found, client = [], self._client
        bindings = await self._list("clusterrolebindings", _OURS)
        for binding in bindings:
            component = binding["metadata"]["labels"].get("app.kubernetes.io/component", "")
            for subject in binding.get("subjects", ()):
                user = {"user": f"system:serviceaccount:{subject.get('namespace')}:{subject['name']}"}
                needed = rights.needed(component, subject, deployments, dra=dra)
                if lacking := await self._lacking(user, needed):
                    cure = "run `helm upgrade` with this release's chart, which restores its roles"
                    account, problem = (
                        f"serviceaccount/{subject['name']}",
                        f"it may not {rights.named(lacking)}",
                    )
                    found.append(Symptom("Permissions", account, problem, cure))
        if bindings:
            return found
        lacking = [r for r in rights.TO_INSTALL if not await reviews.permits_me(client, rights.attributes(r))]
        if lacking:
            problem = f"you may not {rights.named(lacking)}, which the chart needs"
            found.append(Symptom("Permissions", "you", problem, "have a cluster administrator install it"))
        return found

    async def _lacking(self, user: Json, needed: Sequence[str]) -> list[str]:
        try:
            return [r for r in needed if not await reviews.permits(self._client, user, rights.attributes(r))]
        except ClusterError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if _OTHERS_RIGHTS not in self._hidden:
                self._hidden.append(_OTHERS_RIGHTS)
            return []


def of_scheduler_file(subject: str, text: str) -> list[Symptom]:
    try:
        configs = [one for one in parse_manifests(text) if {"extenders", "profiles", "kind"} & set(one)]
        if len(configs) != 1:
            raise InputError(f"it has {len(configs)} objects")
        return list(doctor.of_scheduler(subject, configs[0]))
    except (InputError, ValueError, TypeError, AttributeError) as error:
        problem = f"it is not one KubeSchedulerConfiguration: {error}"
        return [Symptom("Scheduler", subject, problem, "compare it with what `helm get notes` prints")]
