"""Label selectors and pod affinity terms, read once so that they are quick to match and can be keys."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote

# A pod's author decides how many terms it has, and every other pod is matched against them. So only this
# many are read of a pod's terms of one kind, and of a selector's requirements.
MAX_TERMS = 32

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

Labels = Mapping[str, str]


def labels_of(manifest: Json) -> dict[str, str]:
    labels: dict[str, str] = manifest["metadata"].get("labels") or {}
    return labels


def namespace_of_pod(pod: Json) -> str:
    return str(pod["metadata"].get("namespace") or "default")


def required_terms(pod: Json, kind: str) -> list[Json]:
    """Return the pod's required terms of `nodeAffinity`, `podAffinity` or `podAntiAffinity`."""
    required = ((pod["spec"].get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or []
    terms: list[Json] = required["nodeSelectorTerms"] if isinstance(required, dict) else required
    return terms


class Requirement(NamedTuple):
    """A label has one of `values`, or any value if those are None. `negated` turns that around."""

    key: str
    values: frozenset[str] | None
    negated: bool = False

    @classmethod
    def read(cls, expression: Json) -> "Requirement":
        key, operator = expression["key"], expression["operator"]
        if operator in ("In", "NotIn"):
            return cls(key, frozenset(expression.get("values") or ()), operator == "NotIn")
        if operator in ("Exists", "DoesNotExist"):
            return cls(key, None, operator == "DoesNotExist")
        raise InputError(f"{quote(operator)} is not a selector's operator")


# None selects nothing, and an empty one selects everything.
Selector = tuple[Requirement, ...] | None


def read_selector(selector: Json | None) -> Selector:
    if selector is None:
        return None
    labels = islice((selector.get("matchLabels") or {}).items(), MAX_TERMS)
    expressions = islice(selector.get("matchExpressions") or (), MAX_TERMS)
    equal = [Requirement(key, frozenset([value])) for key, value in labels]
    return (*equal, *map(Requirement.read, expressions))


def is_too_long(selector: Json | None) -> bool:
    """Return whether `read_selector` leaves some of it out."""
    parts = ((selector or {}).get(part) or () for part in ("matchLabels", "matchExpressions"))
    return any(len(part) > MAX_TERMS for part in parts)


def matches(selector: Selector, labels: Labels) -> bool:
    if selector is None:
        return False
    for key, values, negated in selector:
        found = key in labels and (values is None or labels[key] in values)
        if found == negated:
            return False
    return True


def like_own(keys: list[str] | None, labels: Labels, *, negated: bool = False) -> tuple[Requirement, ...]:
    """Return what `matchLabelKeys` adds to a selector: the pod's own value of each key that it has."""
    own = (key for key in islice(keys or (), MAX_TERMS) if key in labels)
    return tuple(Requirement(key, frozenset([labels[key]]), negated) for key in own)


class Term(NamedTuple):
    """A term of a pod affinity or anti-affinity."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector

    @classmethod
    def read(cls, term: Json, owner: Json) -> "Term":
        selector = read_selector(term.get("labelSelector"))
        if selector is not None:
            # The API server adds these to the selector when it stores a pod, but a file has not been there.
            added = like_own(term.get("matchLabelKeys"), labels_of(owner))
            added += like_own(term.get("mismatchLabelKeys"), labels_of(owner), negated=True)
            present = {requirement.key for requirement in selector}
            selector += tuple(requirement for requirement in added if requirement.key not in present)
        namespaces = frozenset(term.get("namespaces") or ())
        namespace_selector = read_selector(term.get("namespaceSelector"))
        if not namespaces and namespace_selector is None:
            namespaces = frozenset([namespace_of_pod(owner)])
        return cls(term["topologyKey"], selector, namespaces, namespace_selector)

    def reaches(self, namespace: str, namespaces: Mapping[str, Labels]) -> bool:
        """Return whether it looks at this namespace. Any selector may select one whose labels are unknown."""
        if namespace in self.namespaces:
            return True
        if self.namespace_selector is None:
            return False
        return namespace not in namespaces or matches(self.namespace_selector, namespaces[namespace])

    def selects(self, namespace: str, labels: Labels, namespaces: Mapping[str, Labels]) -> bool:
        return self.reaches(namespace, namespaces) and matches(self.selector, labels)


def read_terms(pod: Json, kind: str) -> frozenset[Term]:
    """Return the pod's required terms of `podAffinity` or `podAntiAffinity`."""
    return frozenset(Term.read(term, pod) for term in required_terms(pod, kind)[:MAX_TERMS])


def finds(term: Json, owner: Json, other: Json) -> bool:
    """Return whether a term of the pod `owner` may select the pod `other`."""
    return Term.read(term, owner).selects(namespace_of_pod(other), labels_of(other), {})
