"""The real Pool over workers that are plain objects, for tests in virtual time."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from backends.protocol import worker_pb2 as pb
from orchestrator.caller import Caller, caller_variable
from orchestrator.config.catalog import Model, TemplateTexts
from orchestrator.config.schema.model import ModelConfig
from orchestrator.errors import ExitCause, WorkerFailed
from orchestrator.pool.policy import WORKER_OVERHEAD_BYTES, PoolPolicy
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.exit import WorkerExit
from orchestrator.pool.worker.load_options import LoadDefaults
from orchestrator.pool.worker.process import ResourceUsage
from tests.support.virtual_time import elapse

GB = 10**9
LOAD_SECONDS, STOP_SECONDS = 5, 1


def model(name, gb=1, **config):
    """Its context_size tells the fake worker how many GB it takes."""
    config = ModelConfig(name=name, backend="llama-cpp", context_size=gb, **config)
    return Model(name, config, None, f"/models/{name}.gguf", Path("/models"), TemplateTexts(), ())


def edited(model, **config):
    return replace(model, config=model.config.model_copy(update=config))


class FakeGpu:
    """A worker puts on it as much of its model as the budget allows, as llama.cpp's does."""

    def __init__(self, gb, unified=False):
        self.total_bytes, self.unified = gb * GB, unified
        self.held = {}  # by worker

    @property
    def free_bytes(self):
        held = (size for worker, size in self.held.items() if not worker.ended.done())
        return self.total_bytes - sum(held)

    def usable_bytes(self, budget):
        return min(self.total_bytes, self.free_bytes + budget.reclaimable_bytes["GPU"])

    def take(self, worker, size):
        self.held[worker] = size
        assert self.free_bytes >= 0, "the GPU is out of memory"


class FakeWorker:
    """It is its own process. A load and a stop take virtual time, so tests can act meanwhile."""

    node, pid, num_generated = None, 1, 0

    def __init__(self, backend, name, load_seconds, plan_seconds, gpu):
        self.backend, self.name, self.process = backend, name, self
        self.ended = asyncio.get_running_loop().create_future()
        self.facts = pb.ModelFacts()
        self.is_loaded = False
        self.is_idle = False
        self.is_stuck = False  # it makes no progress
        self.is_mute = False  # it does not answer Status
        self._load_seconds = load_seconds
        self._plan_seconds = plan_seconds
        self._gpu = gpu
        self._progress = 0

    def die(self, cause=ExitCause.CRASHED, message="It crashed."):
        if not self.ended.done():
            self.ended.set_result(WorkerExit(cause, message))

    async def grow(self, gb, required=True, serial=0):
        """Why it may not, or nothing if it may."""
        memory = self._memory(gb, gb * GB)
        growth = pb.Growth(memory=memory, required=required, serial=serial)
        return (await self._decide(growth)).refusal

    def usage(self):
        return ResourceUsage()

    async def glance(self, request):
        if self._plan_seconds:
            await elapse(self._plan_seconds)
        gb, on_cpu = request.context_size, request.placement.HasField("gpu_layers")
        usable = self._gpu.usable_bytes(request.budget) if self._gpu and not on_cpu else 0
        self._plan = pb.ModelFacts(memory=self._memory(gb, min(gb * GB, usable)))
        return self._plan

    async def load(self, request):
        if self._gpu:
            self._gpu.take(self, self._plan.memory.gpu_bytes)
        await asyncio.wait([self.ended], timeout=self._load_seconds)
        if self.ended.done():
            raise self.ended.result().as_error()
        self.facts, self.is_loaded = self._plan, True

    async def status(self, seconds):
        if self.is_mute:
            await elapse(seconds)
            raise WorkerFailed("No status.")
        self._progress += not self.is_stuck
        return pb.StatusReply(progress=self._progress, running=int(not self.is_idle))

    async def answer_growth(self, decide):
        self._decide = decide

    async def stop(self, why=""):
        await asyncio.wait([self.ended], timeout=STOP_SECONDS)
        self.die(ExitCause.STOPPED, why)

    def _memory(self, gb, gpu_bytes):
        """With a GPU, the process's own memory comes on top of the model's."""
        if not (gpu := self._gpu):
            return pb.MemoryEstimate(weights_bytes=gb * GB - WORKER_OVERHEAD_BYTES)
        share = pb.DeviceMemory(
            name="GPU", unified=gpu.unified, used_bytes=gpu_bytes, free_bytes=gpu.free_bytes
        )
        return pb.MemoryEstimate(weights_bytes=gb * GB, gpu_bytes=gpu_bytes, gpus=[share])


class FakeLauncher:
    def __init__(self):
        self.workers = []
        self.load_seconds = LOAD_SECONDS
        self.plan_seconds = 0
        self.gpu = None

    def stock(self):
        pass

    async def close(self):
        pass

    async def launch(self, backend, model):
        worker = FakeWorker(backend.name, model, self.load_seconds, self.plan_seconds, self.gpu)
        self.workers.append(worker)
        return worker


class HeldRequest:
    """It keeps its lease until it is told to finish."""

    def __init__(self, pool, model, alone):
        self.worker = None
        self.caller = Caller()
        self._may_finish = asyncio.Event()
        self.task = asyncio.create_task(self._run(pool, model, alone))

    async def finish(self):
        self._may_finish.set()
        await self.task
        await elapse()

    async def _run(self, pool, model, alone):
        caller_variable.set(self.caller)
        with pool.admit(model):
            async with pool.lease(model, alone=alone) as self.worker:
                await self._may_finish.wait()


class FakeMachine:
    def __init__(self, policy):
        self.launcher = FakeLauncher()
        self.workers = self.launcher.workers  # all that were ever launched
        self._requests = []  # or the garbage collector would end one that its test has dropped
        with patch("orchestrator.pool.pool.Launcher", lambda: self.launcher):
            self.pool = Pool(LoadDefaults(), policy)

    @property
    def loaded(self):
        """The models that are in memory."""
        return [one.name for one in self.workers if one.is_loaded and not one.ended.done()]

    async def request(self, model, alone=False):
        """Returns as soon as the request has to wait."""
        request = HeldRequest(self.pool, model, alone)
        self._requests.append(request)
        await elapse()
        return request

    async def running(self, model):
        request = await self.request(model)
        while not request.worker:
            assert not request.task.done(), request.task.exception()
            await elapse(0.1)
        return request

    async def use(self, model):
        """One whole request. Returns the worker that it had."""
        request = await self.request(model)
        await request.finish()
        return request.worker


@asynccontextmanager
async def fake_machine(gb=100, gpu=None, **policy):
    machine = FakeMachine(PoolPolicy(max_memory_bytes=gb * GB, **policy))
    machine.launcher.gpu = gpu
    machine.pool.start()
    try:
        yield machine
    finally:
        await machine.pool.close()
