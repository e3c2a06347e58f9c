"""Pods that state a demand for nodes in the terms of the cluster autoscaler and of Karpenter.

A placeholder asks for a node of its template that has no ordinary pod. So it fits no node in use, and no two
share one. A label or a taint could not say that: the cluster autoscaler copies both from a present node.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime

from kubeplace.api.names import Json
from kubeplace.api.node_templates import TemplateSpec
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.snapshot import list_all

# Not under kubeplace.io/, where a pod's unknown labels are errors.
TEMPLATE = "placeholder.kubeplace.io/template"
_MARKER_SECONDS = 60


@dataclass(frozen=True)
class PlaceholderSettings:
    namespace: str
    image: str
    priority_class: str


class Placeholders:
    """`is_known` says whether a node's cards are in the ledger and can be handed out."""

    def __init__(
        self, client: Client, settings: PlaceholderSettings, is_known: Callable[[str], bool]
    ) -> None:
        self._client, self._settings, self._is_known = client, settings, is_known

    async def present(self) -> list[Json]:
        pods = await list_all(
            self._client, "Pod", "pods", {"labelSelector": TEMPLATE}, self._settings.namespace
        )
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    async def keep(
        self, pods: list[Json], templates: Mapping[str, TemplateSpec], wanted: Mapping[str, int]
    ) -> None:
        """Call as soon as `wanted` is known, since it counts the room of the nodes that are known by then."""
        known = {pod["metadata"]["uid"] for pod in pods if self._is_known(pod["spec"].get("nodeName", ""))}
        for name in {*wanted, *(pod["metadata"]["labels"][TEMPLATE] for pod in pods)}:
            own, count = (
                [pod for pod in pods if pod["metadata"]["labels"][TEMPLATE] == name],
                wanted.get(name, 0),
            )
            asking = []
            for pod in own:
                age = time.time() - datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()
                if "affinity" not in pod["spec"]:
                    if not count or age > _MARKER_SECONDS:
                        await self._delete(pod)
                elif pod["metadata"]["uid"] in known or pod["status"].get("phase") == "Failed":
                    # It repels the pods that it stood for. A plain one keeps only placeholders off.
                    if count and pod["metadata"]["uid"] in known:
                        await self._create(name, {"nodeName": pod["spec"]["nodeName"]}, templates[name])
                    await self._delete(pod)
                else:
                    asking.append(pod)
            asking.sort(key=lambda pod: ("nodeName" not in pod["spec"], pod["metadata"]["creationTimestamp"]))
            for pod in asking[count:]:
                await self._delete(pod)
            for _ in range(count - len(asking)):
                await self._create(name, _alone_on(templates[name]), templates[name])

    async def _create(self, name: str, placement: Json, template: TemplateSpec) -> None:
        amounts = {"cpu": "1m", "memory": "16Mi"}
        container = {
            "name": "pause",
            "image": self._settings.image,
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = placement | {
            "containers": [container],
            "tolerations": [{"key": taint.key, "operator": "Exists"} for taint in template.taints],
            "priorityClassName": self._settings.priority_class,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        metadata = {"generateName": "kubeplace-placeholder-", "labels": {TEMPLATE: name}}
        await self._client.create(
            path("pods", namespace=self._settings.namespace), {"metadata": metadata, "spec": spec}
        )

    async def _delete(self, pod: Json) -> None:
        await self._client.delete(
            path("pods", pod["metadata"]["name"], self._settings.namespace), pod["metadata"]["uid"]
        )


def _alone_on(template: TemplateSpec) -> Json:
    """Every node has the pods of DaemonSets, which have this label, and static pods in kube-system."""
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {
            "matchExpressions": [{"key": "pod-template-generation", "operator": "DoesNotExist"}]
        },
        "namespaceSelector": {
            "matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]}
            ]
        },
    }
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"nodeSelector": template.node_selector, "affinity": affinity}
