"""Tells the two forms apart."""

import re
from functools import partial
from importlib.util import find_spec
from typing import Any

import yaml

from kubeplace.api.characters.text import parse_text
from kubeplace.api.yaml_text import MAX_DEPTH, TooDeepError, with_loader
from kubeplace.placement.errors import InputError
from kubeplace.policy.characters import Character

MAX_LENGTH = 8192
_TOSCA = re.compile(r"""\b(derived_from|imports|node_types|properties)["']?\s*:\s*["'\[{\w#-]""")


def read_character(text: str) -> Character:
    if len(text) > MAX_LENGTH:
        raise InputError(f"a character of {len(text)} letters is above the limit of {MAX_LENGTH}")
    text = text.removeprefix("\ufeff")
    if not _TOSCA.search(text):
        return parse_text(text)
    if not find_spec("toscaparser"):
        raise InputError("the TOSCA form needs an extra: install kubeplace with [tosca] or [all]")
    from kubeplace.api.characters.tosca import read_tosca

    try:
        document = with_loader(partial(_load_plain, text))
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"the TOSCA form cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise InputError("the TOSCA form is a YAML map")
    return read_tosca(document)


def read_characters(text: str) -> tuple[Character, ...]:
    """One in the TOSCA form, or any number in the text form with `;` between them."""
    if len(text) > MAX_LENGTH or _TOSCA.search(text):
        return (read_character(text),)
    return tuple(read_character(part) for part in text.split(";") if part.strip())


def _load_plain(text: str, loader: Any) -> object:
    """The events are checked first, because libyaml builds a document by recursion in C."""
    depth = 0
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise TooDeepError
        if isinstance(event, yaml.AliasEvent) or getattr(event, "tag", None):
            raise InputError("YAML aliases and tags are refused")
    return yaml.load(text, loader)
