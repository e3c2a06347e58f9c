"""Lets the tenants take turns in having their questions answered."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus
from weakref import WeakValueDictionary

from kubeplace.advisor.workload_names import GANG, workload_name
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.visibility import Question

# Questions that can be made to take long have places of their own, so they keep no page waiting.
QUICK_PLACES, SLOW_PLACES = 4, 2
WAITING_A_TENANT, _WAIT_SECONDS = 32, 10

# A tenant's namespace, or an empty text for all who see everything; and whether the question is slow.
_Asker = tuple[str, bool]


class Turns:
    """Each asker has one question answered at a time, so none can take all the places."""

    def __init__(self) -> None:
        self._places = {False: asyncio.Semaphore(QUICK_PLACES), True: asyncio.Semaphore(SLOW_PLACES)}
        self._locks, self._waiting = WeakValueDictionary[_Asker, asyncio.Lock](), Counter[_Asker]()

    @asynccontextmanager
    async def take(self, question: Question, *, is_tenant: bool) -> AsyncIterator[None]:
        is_slow = _is_slow(question)
        asker = question.namespace if is_tenant else "", is_slow
        if self._waiting[asker] >= WAITING_A_TENANT:
            raise ClusterError(HTTPStatus.TOO_MANY_REQUESTS, "too many of your questions wait for an answer")
        self._waiting += Counter([asker])
        async with AsyncExitStack() as turn:
            turn.callback(self._leave, asker)
            try:
                async with asyncio.timeout(_WAIT_SECONDS):
                    await turn.enter_async_context(self._locks.setdefault(asker, asyncio.Lock()))
                    await turn.enter_async_context(self._places[is_slow])
            except TimeoutError:
                raise ClusterError(
                    HTTPStatus.TOO_MANY_REQUESTS, "other questions are being answered"
                ) from None
            yield

    def _leave(self, asker: _Asker) -> None:
        self._waiting -= Counter([asker])


def _is_slow(question: Question) -> bool:
    """Return whether it may try a supposed workload, or explains every pod that waits."""
    if question.resource == "explanations":
        # A workload that has no pods is tried. A gang is known by its pods alone, so it never is.
        named = workload_name(question.name)
        return not question.name or (named is not None and named.kind != GANG)
    return question.resource == "fits"
