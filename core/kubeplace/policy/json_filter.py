"""Nova's JsonFilter, worked out for all hosts at once.

Unlike Nova's, it refuses an unknown variable, and its `not` is a truth value. A comparison with a label or
metric that a host lacks is false.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.conditions import ORDERS, as_number
from kubeplace.policy.hosts import Column
from kubeplace.policy.interfaces import FilterContext, Mask, Query
from kubeplace.policy.variables import HOST, LABELS, METRICS, NUMBERS, PASSING, text_of

MAX_LENGTH, MAX_DEPTH, MAX_TERMS = 16384, 32, 512
# Each costs a pass over all hosts, and a place in the cache of columns that all pods share.
MAX_LABELS = 16
_COMPARISONS = ("=", "<", ">", "<=", ">=", "in")
_OPERATORS = (*_COMPARISONS, "not", "or", "and")

_Term = str | float | Query
# By term and whether it is read as a number: a query may name one variable hundreds of times.
_Known = dict[tuple[_Term, bool], tuple[Column, Mask]]


def parse_query(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the query is longer than the limit of {MAX_LENGTH} characters")
    try:
        found = json.loads(text or "[]", parse_int=float)
    except ValueError as error:
        raise InputError(f"the query {quote(text)} is not JSON: {error}") from None
    except RecursionError:
        raise InputError(f"the query is nested deeper than the limit of {MAX_DEPTH}") from None
    query = _checked(found, 1) if found != [] else ()
    if not isinstance(query, tuple):
        raise InputError(f'the query {quote(text)} is not a list such as [">=", "$free_ram_mb", 1024]')
    if sum(1 for _ in _leaves(query)) > MAX_TERMS:
        raise InputError(f"the query has more than the limit of {MAX_TERMS} terms")
    if len({term for term in _leaves(query) if str(term).startswith(f"${LABELS}")}) > MAX_LABELS:
        raise InputError(f"the query names more than the limit of {MAX_LABELS} labels")
    return query


def _checked(term: object, depth: int) -> _Term:
    if isinstance(term, bool | float):
        return float(term)
    if isinstance(term, str):
        return _checked_text(term)
    if depth > MAX_DEPTH:
        raise InputError(f"the query is nested deeper than the limit of {MAX_DEPTH}")
    if not (isinstance(term, list) and term and term[0] in _OPERATORS):
        raise InputError(f"each list in a query starts with one of {' '.join(_OPERATORS)}")
    operator, arguments = term[0], [_checked(argument, depth + 1) for argument in term[1:]]
    if len(arguments) < 1 + (operator in _COMPARISONS):
        raise InputError(f"{quote(operator)} has too few arguments")
    if operator not in _COMPARISONS and any(isinstance(argument, str) for argument in arguments):
        raise InputError(f"{quote(operator)} takes queries, not text or variables")
    if operator in _COMPARISONS and any(map(_is_number, arguments)):
        for argument in arguments:
            if isinstance(argument, str) and argument[:1] != "$" and np.isnan(as_number(argument)):
                raise InputError(f"{quote(operator)} compares a number with the text {quote(argument)}")
    return operator, *arguments


def _checked_text(term: str) -> str:
    if not term.isprintable():
        raise InputError(f"the query's text {quote(term)} is not printable")
    name = term[1:]
    if term[:1] == "$" and name not in (*NUMBERS, HOST) and not name.startswith((LABELS, METRICS)):
        known = ", ".join((*NUMBERS, HOST))
        raise InputError(f"the variable {quote(term)} is unknown; there are {known}, labels.* and metrics.*")
    return term


def _leaves(query: Query) -> Iterator[str | float]:
    for term in query[1:]:
        yield from _leaves(term) if isinstance(term, tuple) else (term,)


def metrics_in(query: Query) -> set[str]:
    names = (term for term in _leaves(query) if isinstance(term, str) and term.startswith(f"${METRICS}"))
    return {name[len(METRICS) + 1 :] for name in names}


def is_lasting(query: Query) -> bool:
    """Return whether the query's answer for a host stays the same while pods come and go."""
    variables = (term[1:] for term in _leaves(query) if isinstance(term, str) and term[:1] == "$")
    return not any(name in PASSING or name.startswith(METRICS) for name in variables)


def _is_number(term: _Term) -> bool:
    if not isinstance(term, str):
        return True
    return term[:1] == "$" and (term[1:] in NUMBERS or term[1:].startswith(METRICS))


@dataclass(frozen=True, slots=True)
class QueryFails(Rejection):
    whose: str

    def __str__(self) -> str:
        return f"Host fails the {self.whose} JsonFilter query"


@dataclass(frozen=True, slots=True)
class UnknownMetric(Rejection):
    name: str

    def __str__(self) -> str:
        return f"The query names the metric {quote(self.name)}, which the pod's policy does not have"


@dataclass(frozen=True)
class JsonFilter:
    """Applies its own query, or else the pod's. `sources` has the key of each metric's readings."""

    sources: Mapping[str, str]
    query: Query = ()

    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        query = self.query or look.pod.hints.query
        if not query:
            return
        everywhere = np.ones(len(look.rows), np.bool_)
        unknown = metrics_in(query) - self.sources.keys()
        if unknown:
            yield UnknownMetric(min(unknown)), everywhere
        else:
            rejection = QueryFails("policy's" if self.query else "pod's", curable=True)
            yield rejection, everywhere & ~self._truth(query, look, {})

    def _truth(self, term: _Term, look: FilterContext, known: _Known) -> Mask:
        if not isinstance(term, tuple):
            return np.array(bool(term))
        operator, first, *rest = term
        if operator not in _COMPARISONS:
            parts = [self._truth(part, look, known) for part in (first, *rest)]
            joined: Mask = reduce(np.logical_and if operator == "and" else np.logical_or, parts)
            return ~joined if operator == "not" else joined
        order = ORDERS[str(operator) if operator not in ("=", "in") else "=="]
        numeric = any(map(_is_number, (first, *rest)))
        for one in (first, *rest):
            if isinstance(one, tuple):
                known[one, numeric] = self._truth(one, look, known), np.array(True)
            elif (one, numeric) not in known:
                known[one, numeric] = self._value(one, look, numeric=numeric)
        (value, present), *others = (known[one, numeric] for one in (first, *rest))
        results = [order(value, other) & present & there for other, there in others]
        return np.asarray(reduce(np.logical_or if operator == "in" else np.logical_and, results))

    def _value(self, term: str | float, look: FilterContext, *, numeric: bool) -> tuple[Column, Mask]:
        """Return the term's values, and where it has one. A missing number is NaN, which fails every test."""
        hosts, always = look.hosts, np.array(True)
        if not (isinstance(term, str) and term[:1] == "$"):
            return np.array(as_number(term) if numeric else term), always
        name = term[1:]
        if name in NUMBERS:
            return NUMBERS[name](hosts)[look.rows], always
        if name.startswith(METRICS):
            return hosts.readings(self.sources[name.removeprefix(METRICS)])[look.rows], always
        if numeric:
            numbers = hosts.column(("number", name), lambda n: as_number(text_of(hosts, name, n)))
            return numbers[look.rows], always
        texts = hosts.column(("text", name), lambda n: text_of(hosts, name, n) or "", np.dtypes.StringDType())
        present = hosts.column(("has", name), lambda n: text_of(hosts, name, n) is not None, np.bool_)
        return texts[look.rows], present[look.rows]
