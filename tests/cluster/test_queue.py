import asyncio

from kubeplace.cluster.queue import WorkQueue


def test_a_change_does_not_wait_behind_a_sweep():
    swept, done = [str(number) for number in range(5000)], []

    async def work(key):
        done.append(key)
        if key == "0":
            queue.add("changed")

    async def sweep():
        workers = asyncio.create_task(queue.run())
        await queue.add_slowly(swept)
        workers.cancel()

    queue = WorkQueue("test", work, 2)
    asyncio.run(sweep())
    assert done.index("changed") < 500
    assert sorted(done) == sorted([*swept, "changed"])
