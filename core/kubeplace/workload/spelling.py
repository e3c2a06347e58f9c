"""The keys that kubeplace reads, each in its place, and what was probably meant by any other."""

import re
from difflib import get_close_matches
from functools import lru_cache

from kubeplace.api import names
from kubeplace.workload import aliases
from kubeplace.workload.card_rules import OTHERS

RESOURCE, ANNOTATION, LABEL = "resource", "annotation", "label"

_WHERE = {
    RESOURCE: "a resource, and belongs in a container's limits",
    ANNOTATION: "an annotation",
    LABEL: "a label",
}
# How similar a key outside our prefix must be to a known one to count as a typo.
_MIN_SIMILARITY = 0.86
_OUR_PREFIX = re.compile(r"kube-?place", re.IGNORECASE)


def known_keys() -> dict[str, str]:
    """Return the place of each key that a pod's author may write."""
    resources = names.GPU, names.GPU_MILLI, names.GPU_MEMORY, names.FPGA, *names.VENDOR_GPUS
    annotations = *names.OF_NEEDS, *names.OF_STANDING, *OTHERS, aliases.CONTAINER
    return {
        **dict.fromkeys(resources, RESOURCE),
        **dict.fromkeys(annotations, ANNOTATION),
        **dict.fromkeys((names.SERVER_GROUP, names.GANG), LABEL),
        **{name: ANNOTATION if alias.annotation else RESOURCE for name, alias in aliases.TABLE.items()},
    }


def what_is_wrong(place: str, key: str) -> str:
    """Return the end of a sentence about a key that means nothing in this place. It names the right one."""
    nearest = nearest_key(key) or _nearest(key, 0) or key
    right_place = known_keys().get(nearest, RESOURCE)
    if nearest == key:
        return f"is {_WHERE[right_place]}"
    elsewhere = "" if right_place == place else f", {_WHERE[right_place]}"
    return f"is unknown; the nearest is {nearest}{elsewhere}"


def nearest_key(key: str) -> str | None:
    """Return the known key that this one is or is probably a typo for, or None."""
    if key in known_keys() or names.is_vendor_card(key):
        return key
    return _nearest(key, 0 if _OUR_PREFIX.match(key) else _MIN_SIMILARITY)


@lru_cache(maxsize=1024)
def _nearest(key: str, cutoff: float) -> str | None:
    prefix, _, name = key[: names.MAX_LABEL].lower().rpartition("/")
    if _OUR_PREFIX.match(prefix):
        # The prefix that they all share would make any two of them look alike.
        ours = {one.removeprefix(names.PREFIX): one for one in known_keys() if one.startswith(names.PREFIX)}
        return ours[get_close_matches(name, ours, 1, 0)[0]]
    return next(iter(get_close_matches(key[: names.MAX_LABEL].lower(), known_keys(), 1, cutoff)), None)
