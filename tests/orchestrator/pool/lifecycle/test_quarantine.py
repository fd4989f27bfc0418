import asyncio

from orchestrator.pool.lifecycle.quarantine import CrashQuarantine
from tests.support.fake_pool import fake_machine, model
from tests.support.virtual_time import elapse, in_virtual_time

A = model("a")


@in_virtual_time
async def test_a_suspect_runs_alone_and_in_its_order():
    quarantine, running, company = CrashQuarantine(), set(), []

    async def request(name):
        async with quarantine.take(alone=name.isupper()):
            running.add(name)
            await elapse(ord(name))
            company.append("".join(sorted(running)))
            running.remove(name)

    await asyncio.gather(*map(request, "abCDef"))

    assert company == ["ab", "b", "C", "D", "ef", "f"]


@in_virtual_time
async def test_a_suspect_that_gives_up_while_it_waits_lets_those_behind_it_run():
    async with fake_machine() as machine:
        first = await machine.running(A)
        suspect = await machine.request(A, alone=True)
        behind = await machine.request(A)
        assert (suspect.worker, behind.worker) == (None, None)

        suspect.task.cancel()
        await elapse()

        assert behind.worker is first.worker
