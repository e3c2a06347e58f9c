"""Finds keys on a pod or a Job that look meant for kubeplace, but are misspelt or in the wrong place.

An unknown key under our prefix keeps a pod Pending, with a reason. What is found here may be meant for
something else, so it only causes a warning.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.errors import quote
from kubeplace.workload.pods import Pod
from kubeplace.workload.spelling import ANNOTATION, LABEL, RESOURCE, known_keys, nearest_key, what_is_wrong

# Finding the nearest key is slow, so only so many keys of each place are looked at.
_MAX_KEYS = 16
_ABOUT_US = re.compile(r"gpu|fpga|kube-?place|nvidia", re.IGNORECASE)
# These take effect whichever scheduler places the pod.
_FOR_ANY_POD = names.DO_NOT_MOVE, names.MAY_MOVE, names.CHARACTER, names.SERVICE_LEVEL, *names.WRITTEN
# A Job without labels gets those of its pods.
_OF_A_JOB = {ANNOTATION: names.OF_GANG, LABEL: (names.GANG, names.SERVER_GROUP)}


class Key(NamedTuple):
    place: str
    name: str


def keys_of_pod(pod: Pod) -> tuple[Key, ...]:
    """Return the pod's keys that could be meant for us."""
    containers = chain(pod.spec.containers, pod.spec.init_containers)
    resources = {name: "" for container in containers for name in container.resources.wanted()}
    return _keys({RESOURCE: resources, ANNOTATION: pod.metadata.annotations, LABEL: pod.metadata.labels})


def keys_of_job(metadata: Json) -> tuple[Key, ...]:
    """Return the keys under our prefix that mean nothing on a Job."""
    found = _keys({ANNOTATION: metadata.get("annotations") or {}, LABEL: metadata.get("labels") or {}})
    return tuple(
        key for key in found if key.name.startswith(names.PREFIX) and key.name not in _OF_A_JOB[key.place]
    )


def _keys(places: Mapping[str, Mapping[str, str]]) -> tuple[Key, ...]:
    return tuple(
        Key(place, name)
        for place, entries in places.items()
        for name in islice(filter(_ABOUT_US.search, entries), _MAX_KEYS)
    )


def slips(keys: tuple[Key, ...]) -> Iterator[tuple[Key, str]]:
    """Yield each key outside our prefix that is misspelt or in the wrong place, with what to say of it."""
    for key in keys:
        if key.name.startswith(names.PREFIX):
            continue
        nearest = nearest_key(key.name)
        if nearest and (nearest, known_keys().get(nearest, RESOURCE)) != (key.name, key.place):
            yield key, f"The {key.place} {quote(key.name)} {what_is_wrong(key.place, key.name)}"


def slips_of_job(job: str, keys: tuple[Key, ...]) -> Iterator[str]:
    for key in keys:
        subject = f"The {key.place} {quote(key.name)} of its Job {job}"
        if known_keys().get(key.name) == key.place:
            yield f"{subject} is ignored: it belongs on the Job's pod template"
        else:
            yield f"{subject} {what_is_wrong(key.place, key.name)}"


def slips_of_owner(owner: str, annotations: Mapping[str, str], labels: Mapping[str, str]) -> Iterator[str]:
    """Yield what to say of each key under our prefix that means nothing on an owner, such as a JobSet."""
    for key in keys_of_job({"annotations": annotations, "labels": labels}):
        subject = f"The {key.place} {quote(key.name)} of its {owner}"
        if known_keys().get(key.name) == key.place:
            yield f"{subject} is ignored: it belongs on a pod template"
        else:
            yield f"{subject} {what_is_wrong(key.place, key.name)}"


def only_we_read(keys: tuple[Key, ...]) -> list[str]:
    """Return those of the keys that ask for something that no other scheduler gives."""
    return [key.name for key in keys if key.name.startswith(names.PREFIX) and key.name not in _FOR_ANY_POD]


def wrong_scheduler(asked: str, its_scheduler: str, ours: str) -> str:
    return f"It has {asked}, but its scheduler is {its_scheduler}: set schedulerName: {ours}"
