import asyncio

from kubeplace.operator.status import Trickle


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
