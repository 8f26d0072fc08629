import asyncio

from tfcy.serving.protocols.rpc.gathering import Gathering


def test_calls_that_follow_each_other_go_on_together():
    async def calls():
        gathering, futures = Gathering(), []
        futures += gathering.join(), gathering.join(), gathering.join()
        futures.pop(1).cancel()
        assert not any(future.done() for future in futures)
        await futures[0]
        assert futures[1].done()
        assert gathering.join() is not None

    asyncio.run(calls())


def test_an_endless_run_of_calls_does_not_hold_the_first():
    async def calls():
        first = (gathering := Gathering()).join()
        while not first.done():
            gathering.join()
            await asyncio.sleep(0)

    asyncio.run(asyncio.wait_for(calls(), 60))


def test_few_lone_calls_wait():
    async def count_waits():
        gathering, waits = Gathering(), 0
        for _ in range(160):
            if future := gathering.join():
                await future
                waits += 1
        return waits

    assert 1 < asyncio.run(count_waits()) <= 10
