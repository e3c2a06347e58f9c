"""What the sandbox takes from the Helm chart: the CRDs, the accounts' rights and the scheduler's settings."""

import asyncio
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from kubeplace.api.crds import KINDS
from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, path
from kubeplace.placement.errors import InputError
from kubeplace.sandbox.gates import minor_version
from kubeplace.state.manifests import parse_manifests
from kubeplace.workload.owners.kinds import DECLARED_KINDS

# Not the names of a real installation, so that one can be tried beside it.
RELEASE = NAMESPACE = "kubeplace-sandbox"

_RBAC = "rbac.authorization.k8s.io/v1"


def chart_folder() -> Path:
    package = Path(__file__).parents[1]
    in_checkout = package.parents[1] / "charts" / "kubeplace"
    return package / "chart" if (package / "chart").exists() else in_checkout


def account(component: str) -> str:
    return f"system:serviceaccount:{NAMESPACE}:{RELEASE}-{component}"


@dataclass(frozen=True)
class Rendered:
    """`objects` pairs each manifest with its address in the API."""

    objects: list[tuple[str, Json]]
    scheduler_config: Json
    # It is not among the objects: without its server, it would keep namespaces from being deleted.
    api_service: Json = field(default_factory=dict)


def render(helm: Path) -> Rendered:
    command: list[str | Path] = [
        helm,
        "template",
        RELEASE,
        chart_folder(),
        "-n",
        NAMESPACE,
        "--no-hooks",
        "--set=rest.enabled=true,rest.tls.secretName=unused,optimiser.enabled=true",
        "--set=autoscaling.enabled=true,admission.enabled=true,visibility.enabled=true",
        "--set=preemption.overrideDisruptionBudgets=true,gpuOperator.enabled=true,kueue.listShares=true",
        # The servers inherit these kinds, and need the rights to read them.
        f"--set-json=gangs.kinds={os.environ.get(DECLARED_KINDS) or '[]'}",
        f"--kube-version=1.{minor_version(helm.parent)}.0",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(f"helm cannot render the chart: {done.stderr}")
    manifests = parse_manifests(done.stdout)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}
    wanted = [m for m in manifests if m["apiVersion"] == _RBAC or m["kind"] == "CustomResourceDefinition"]
    (config,) = (m["data"]["config.yaml"] for m in manifests if m["kind"] == "ConfigMap")
    (api_service,) = (m for m in manifests if m["kind"] == "APIService")
    objects = [(address_of(manifest), manifest) for manifest in (namespace, *wanted)]
    return Rendered(objects, yaml.safe_load(config), api_service)


async def install(client: Client, chart: Rendered) -> None:
    for address, manifest in chart.objects:
        await client.apply(address, manifest, "sandbox")
    async with asyncio.timeout(60):
        for kind in KINDS:
            while await client.get(path(kind.plural) + "?limit=1") is None:  # noqa: ASYNC110
                await asyncio.sleep(0.05)


def address_of(manifest: Json) -> str:
    version, metadata = manifest["apiVersion"], manifest["metadata"]
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    root = "apis" if "/" in version else "api"
    return f"/{root}/{version}{scope}/{manifest['kind'].lower()}s/{metadata['name']}"
