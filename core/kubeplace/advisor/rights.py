"""The rights that the doctor asks about: one or two for each thing that a server does, not its whole role."""

from collections.abc import Iterable, Iterator

from kubeplace.api.names import GROUP, KUEUE, Json
from kubeplace.workload.owners.kinds import READERS

_RBAC = "rbac.authorization.k8s.io"
# Each is "verb group resource[/subresource] [name=NAME | namespace=NAME]"; the core group is a dot.
TO_INSTALL = (
    "create apiextensions.k8s.io customresourcedefinitions",
    f"create {_RBAC} clusterroles",
    f"create {_RBAC} clusterrolebindings",
    "create apps deployments",
    "create apps daemonsets",
)
TO_DRAIN = (
    "patch . nodes",
    *(f"{verb} {GROUP} audits" for verb in ("get", "create", "patch", "delete")),
    *(f"{verb} {GROUP} actionplans" for verb in ("get", "list", "patch")),
    *(f"{verb} {GROUP} allocations" for verb in ("get", "list")),
    "list . pods",
    "list policy poddisruptionbudgets",
)
_SERVERS = (
    *(f"{verb} {GROUP} allocations" for verb in ("watch", "create", "update", "patch", "delete")),
    *(
        f"watch {GROUP} {plural}"
        for plural in ("resourceproviders", "inventories", "placementpolicies", "placementquotas")
    ),
    *(f"watch . {plural}" for plural in ("pods", "nodes", "namespaces")),
    f"watch {GROUP} runhistories",
    "watch batch jobs",
    "watch policy poddisruptionbudgets",
    "patch . pods",
    "patch . pods/status",
)
_PROVIDERS = f"patch {GROUP} resourceproviders", f"patch {GROUP} inventories"
_STORAGE = "watch . persistentvolumeclaims", "watch storage.k8s.io csinodes"
_HISTORY = f"list {GROUP} usagerecords", f"create {GROUP} usagerecords"
_LEARNING = f"create {GROUP} runhistories", f"update {GROUP} runhistories", "get . namespaces"
_EVICTING = ("create . pods/eviction",)
_REVIEWS = "create authentication.k8s.io tokenreviews", "create authorization.k8s.io subjectaccessreviews"
_ALWAYS = {
    "extender": (*_SERVERS, "create . pods/binding"),
    "operator": (*_SERVERS, *_PROVIDERS, f"watch {GROUP} reservations", *_STORAGE, *_HISTORY, *_LEARNING),
    "agent": ("watch . pods", "watch . nodes", f"get {GROUP} allocations", f"patch {GROUP} devicereports"),
    "rest": (*_PROVIDERS, *_REVIEWS),
    "console": ("watch . pods", f"watch {GROUP} allocations", f"watch {GROUP} usagerecords", *_REVIEWS),
}
_DRA = "resource.k8s.io"
_ALLOCATING = (
    *(
        f"watch {_DRA} {plural}"
        for plural in ("resourceslices", "deviceclasses", "resourceclaims", "resourceclaimtemplates")
    ),
    *(f"update {_DRA} resourceclaims{part}" for part in ("", "/status", "/binding")),
    f"delete {_DRA} resourceclaims",
)
_WITH_DRA = {"extender": (*_ALLOCATING, f"create {_DRA} resourceclaims"), "operator": _ALLOCATING}
# Braces stand for the flag's value.
_BY_FLAG = {
    ("operator", "--preemption"): _EVICTING,
    ("operator", "--override-disruption-budgets"): ("delete . pods",),
    ("operator", "--evict-over-share"): _EVICTING,
    ("operator", "--gpu-operator"): (*_EVICTING, "patch . nodes"),
    ("operator", "--list-shares"): (f"watch {KUEUE} resourceflavors", "patch . nodes/status"),
    ("operator", "--optimiser"): (
        *_EVICTING,
        f"create {GROUP} actionplans",
        f"create {GROUP} reservations",
        "patch . nodes",
    ),
    ("operator", "--placeholder-namespace"): (
        f"watch {GROUP} nodetemplates",
        "patch . nodes",
        "create . pods namespace={}",
        "delete . pods namespace={}",
    ),
    ("rest", "--namespace"): (f"create {GROUP} allocations namespace={{}}",),
    ("admission", "--webhook"): ("patch admissionregistration.k8s.io mutatingwebhookconfigurations name={}",),
}


def needed(component: str, account: Json, deployments: Iterable[Json], *, dra: bool = False) -> list[str]:
    """`account` is a binding's subject. The flags of its Deployments say which options are on."""
    rights = [*_ALWAYS.get(component, ()), *(_WITH_DRA.get(component, ()) if dra else ())]
    if component in ("extender", "operator"):
        rights += (f"watch {reader.group} {reader.plural}" for reader in READERS.values())
    arguments = list(_arguments(account, deployments))
    for argument in arguments:
        flag, _, value = argument.partition("=")
        rights += (right.format(value) for right in _BY_FLAG.get((component, flag), ()))
    if component == "admission" and any(argument.startswith("--tls-dir") for argument in arguments):
        # A server that is given its certificate only reads its configuration.
        rights = [right.replace("patch ", "get ", 1) for right in rights]
    return list(dict.fromkeys(rights))


def _arguments(account: Json, deployments: Iterable[Json]) -> Iterator[str]:
    for deployment in deployments:
        pod, namespace = deployment["spec"]["template"]["spec"], deployment["metadata"]["namespace"]
        if (namespace, pod.get("serviceAccountName")) == (account.get("namespace"), account["name"]):
            for container in pod["containers"]:
                yield from container.get("args", ())


def attributes(right: str) -> Json:
    """As an access review takes them."""
    verb, group, resource, *scope = right.split(maxsplit=3)
    plural, _, part = resource.partition("/")
    asked = {"verb": verb, "group": group.strip("."), "resource": plural, "subresource": part}
    return {"resourceAttributes": asked | dict(one.split("=", 1) for one in scope)}


def named(rights: Iterable[str]) -> str:
    return ", ".join(f"{right.split()[0]} {right.split()[2]}" for right in rights)
