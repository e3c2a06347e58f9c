import asyncio

from kubeplace.cluster import watch
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client
from tests.manifests import allocation, node


def test_a_relist_finds_deletions_and_checks_new_claims_against_all(cluster):
    cluster.add_nodes(node("n", 1))
    cluster.create(allocation("gone", ("n", "VCPU", 1)))

    async def with_a_gap():
        async with Client(cluster.folder.kubeconfig) as client:
            cache = Cache(client)
            assert (await cache.snapshot()).ledger.used(("n", "VCPU")) == 1000
            cluster.delete("allocations", "gone")
            cluster.create(*(allocation(name, ("n.gpu-0", "PGPU", "600m")) for name in "ab"))
            mirror = await cache.snapshot()
            return mirror, [await cache.seen(key, claim.uid) for key, claim in mirror.claims.items()]

    mirror, claims = asyncio.run(with_a_gap())
    assert mirror.ledger.used(("n", "VCPU")) == 0
    assert [bool(claim.conflict) for claim in claims] == [True, True]


def test_a_quiet_watch_is_renewed_before_it_counts_as_dead(cluster, monkeypatch):
    assert watch._LIMITS.sock_read > 2 * watch._WATCH_SECONDS
    monkeypatch.setattr(watch, "_WATCH_SECONDS", 1)

    async def troubles():
        async with Client(cluster.folder.kubeconfig) as client:
            quiet, heard, seen = watch.Watch(client, "flavors", print), set(), set()
            running = asyncio.create_task(quiet.run())
            async with asyncio.timeout(60):
                while len(heard) < 5:
                    heard.add(quiet.heard)
                    seen.add(quiet.trouble)
                    await asyncio.sleep(0.02)
            running.cancel()
            return seen

    assert asyncio.run(troubles()) == {""}
