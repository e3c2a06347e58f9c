"""The doctor's check that kubeplace's aggregated API answers: one that is down harms the whole cluster."""

from collections.abc import Iterator, Sequence

from kubeplace.advisor.doctor import Symptom
from kubeplace.api.names import GROUP, Json

API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


def of_api_services(api_services: Sequence[Json]) -> Iterator[Symptom]:
    """Yield each APIService of ours that the API server cannot reach."""
    for one in api_services:
        name, service = one["metadata"]["name"], one["spec"].get("service")
        conditions = {entry["type"]: entry for entry in (one.get("status") or {}).get("conditions", ())}
        available = conditions.get("Available", {})
        if service and name.endswith(f".{GROUP}") and available.get("status") != "True":
            cause = available.get("message") or "the API server has not checked it yet"
            problem = f"it is not available, so no namespace can be deleted: {cause}"
            cure = (
                f"mend the pods of the Service {service['namespace']}/{service['name']}, and let the API "
                f"server reach their port {service['port']}; or run `kubectl delete apiservice {name}`"
            )
            yield Symptom("APIService", f"apiservice/{name}", problem, cure)
