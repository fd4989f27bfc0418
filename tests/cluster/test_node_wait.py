"""The wait for a Ray node, with a cluster that has none."""

from types import SimpleNamespace

import pytest

from orchestrator.errors import NoCapacity
from orchestrator.pool.capacity.admission import Abandoned
from orchestrator.pool.policy import PoolPolicy
from tests.support.fake_pool import fake_machine, model
from tests.support.models.media import needs
from tests.support.virtual_time import elapse, in_virtual_time

pytestmark = [*needs("ray"), pytest.mark.slow]


class NeverGranted:
    def __init__(self, needs, not_on):
        self.needs = needs

    def release(self):
        pass

    async def is_granted(self, seconds):
        await elapse(seconds)
        return False


@pytest.mark.parametrize(("leaves", "ending"), [(True, Abandoned), (False, NoCapacity)])
@in_virtual_time
async def test_it_ends_with_its_last_client(monkeypatch, leaves, ending):
    from orchestrator.pool.placement.ray import placement

    async def on_the_spot(function):
        return function()

    nothing = placement.ResourceRequest()
    monkeypatch.setattr(placement, "asyncio", SimpleNamespace(to_thread=on_the_spot))
    monkeypatch.setattr(placement, "Reservation", NeverGranted)
    monkeypatch.setattr(placement, "live_nodes", dict)
    monkeypatch.setattr(placement, "free_in_all", lambda: nothing)
    monkeypatch.setattr(placement, "describe_cluster", str)
    async with fake_machine() as machine:
        request = await machine.running(model("a"))
        (replica,) = machine.pool._replicas
        cluster = placement.RayPlacement(
            SimpleNamespace(tls=None), PoolPolicy(), machine.pool._admission
        )
        if leaves:
            await request.finish()

        with pytest.raises(NoCapacity) as refusal:
            await cluster._reserve_node(replica, nothing, {})

    assert refusal.type is ending
