import asyncio

from kubeplace.operator.status import StatusReport, Trickle
from kubeplace.operator.stored import Record, Stored
from kubeplace.state.mirror import Mirror


def test_usage_trickles_during_a_burst_of_claims_and_none_is_lost():
    async def scenario():
        now, resumed = 0.0, []
        trickle = Trickle(resumed.append, lambda: now)
        for _ in range(100):
            trickle.claim_changed("one busy claim")
        assert trickle.admits("a")

        for number in range(20):
            trickle.claim_changed(f"claim-{number}")
        assert not any(map(trickle.admits, "abcba"))
        trickle.tick()
        assert resumed == ["a"]
        assert [trickle.admits(item) for item in "baa"] == [False, True, False]

        assert trickle.pause() == 1
        now += 2
        assert trickle.pause() == 1 / 10
        now += 3
        trickle.tick()
        assert resumed == ["a", "b", "c", "a"]
        assert all(map(trickle.admits, "bca"))

    asyncio.run(scenario())


def test_claims_that_are_only_counted_again_make_no_burst():
    async def scenario():
        stored = Stored()
        report = StatusReport(None, Mirror(), stored, lambda _: None, lambda _: False)
        record = Record.of({"metadata": {"uid": "u", "generation": 1, "resourceVersion": "1"}})
        for number in range(40):
            stored.put(("allocations", f"old-{number}"), record)
            report.changed("allocations", f"old-{number}")
        assert report._trickle.admits("a")
        for number in range(40):
            report.changed("allocations", f"new-{number}")
        assert not report._trickle.admits("a")

    asyncio.run(scenario())
