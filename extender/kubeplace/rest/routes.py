"""Each route, its handler, and what the caller must be permitted to do in Kubernetes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kubeplace.rest import allocations, inventories, providers, queries, reshaper, vocabulary
from kubeplace.rest.call import Call, Reply
from kubeplace.rest.records import ALLOCATIONS, INVENTORIES, NAMES, PROVIDERS
from kubeplace.rest.vocabulary import CLASSES, TRAITS


class Right(NamedTuple):
    """`local` is in the consumers' namespace; any other right is over the whole cluster."""

    verb: str
    plural: str
    local: bool = False


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[[Call], Awaitable[Reply]]
    rights: tuple[Right, ...]


def _may(verbs: str, plural: str, *, local: bool = False) -> tuple[Right, ...]:
    return tuple(Right(verb, plural, local) for verb in verbs.split())


_ONE = "/resource_providers/{uuid}"
# A replacement may do any of the three.
_CLAIM = _may("create update delete", ALLOCATIONS, local=True)
_STOCK = _may("create update delete", INVENTORIES)

ROUTES = (
    Route("GET", "/resource_providers", queries.list_providers, _may("list", PROVIDERS)),
    Route("POST", "/resource_providers", providers.create, _may("create", PROVIDERS)),
    Route("GET", _ONE, providers.show, _may("get", PROVIDERS)),
    Route("PUT", _ONE, providers.update, _may("update", PROVIDERS)),
    Route("DELETE", _ONE, providers.delete, _may("delete", PROVIDERS) + _may("delete", INVENTORIES)),
    Route("GET", f"{_ONE}/traits", providers.show_traits, _may("get", PROVIDERS)),
    Route("PUT", f"{_ONE}/traits", providers.set_traits, _may("update", PROVIDERS)),
    Route("DELETE", f"{_ONE}/traits", providers.delete_traits, _may("update", PROVIDERS)),
    Route("GET", f"{_ONE}/aggregates", providers.show_aggregates, _may("get", PROVIDERS)),
    Route("PUT", f"{_ONE}/aggregates", providers.set_aggregates, _may("update", PROVIDERS)),
    Route("GET", f"{_ONE}/inventories", inventories.show_all, _may("list", INVENTORIES)),
    Route("POST", f"{_ONE}/inventories", inventories.create, _may("create", INVENTORIES)),
    Route("PUT", f"{_ONE}/inventories", inventories.replace_all, _STOCK),
    Route("DELETE", f"{_ONE}/inventories", inventories.delete_all, _may("delete", INVENTORIES)),
    Route("GET", _ONE + "/inventories/{name}", inventories.show, _may("get", INVENTORIES)),
    Route("PUT", _ONE + "/inventories/{name}", inventories.replace, _may("update", INVENTORIES)),
    Route("DELETE", _ONE + "/inventories/{name}", inventories.delete, _may("delete", INVENTORIES)),
    Route("GET", f"{_ONE}/usages", allocations.usages_of_provider, _may("list", INVENTORIES)),
    Route("GET", f"{_ONE}/allocations", allocations.of_provider, _may("list", ALLOCATIONS)),
    Route("GET", "/usages", allocations.usages, _may("list", ALLOCATIONS)),
    Route("POST", "/allocations", allocations.replace_several, _CLAIM),
    Route("GET", "/allocations/{uuid}", allocations.show, _may("get", ALLOCATIONS, local=True)),
    Route("PUT", "/allocations/{uuid}", allocations.replace, _CLAIM),
    Route("DELETE", "/allocations/{uuid}", allocations.delete, _may("delete", ALLOCATIONS, local=True)),
    Route(
        "GET",
        "/allocation_candidates",
        queries.list_candidates,
        _may("list", PROVIDERS) + _may("list", INVENTORIES),
    ),
    Route("POST", "/reshaper", reshaper.reshape, _STOCK + _CLAIM),
    Route("GET", "/traits", vocabulary.list_traits, _may("list", NAMES)),
    Route("GET", "/traits/{name}", vocabulary.show_trait, _may("get", NAMES)),
    Route("PUT", "/traits/{name}", TRAITS.put, _may("create", NAMES)),
    Route("DELETE", "/traits/{name}", TRAITS.delete, _may("delete", NAMES)),
    Route("GET", "/resource_classes", vocabulary.list_classes, _may("list", NAMES)),
    Route("POST", "/resource_classes", vocabulary.create_class, _may("create", NAMES)),
    Route("GET", "/resource_classes/{name}", vocabulary.show_class, _may("get", NAMES)),
    Route("PUT", "/resource_classes/{name}", CLASSES.put, _may("create", NAMES)),
    Route("DELETE", "/resource_classes/{name}", CLASSES.delete, _may("delete", NAMES)),
)
