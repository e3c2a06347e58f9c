import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from kubeplace.cluster import reviews
from kubeplace.rest.access import REMEMBER_SECONDS, Access
from kubeplace.rest.errors import ApiError
from tests.memory.loop import in_virtual_time


@in_virtual_time
async def test_a_yes_is_remembered_for_a_while_and_use_does_not_prolong_it(monkeypatch):
    monkeypatch.setattr(reviews, "user_of", AsyncMock(side_effect=[{"user": "ann"}, None]))
    monkeypatch.setattr(reviews, "permits", AsyncMock(side_effect=[True, False]))
    access, request = Access(Mock()), Mock(headers={"X-Auth-Token": "token"})
    for _ in range(2):
        user = await access.user(request)
        await access.require(user, "get", "allocations", "team")
        await asyncio.sleep(REMEMBER_SECONDS * 0.6)
    with pytest.raises(ApiError, match="send a Kubernetes token"):
        await access.user(request)
    with pytest.raises(ApiError, match="may not get"):
        await access.require(user, "get", "allocations", "team")
