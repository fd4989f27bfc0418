"""Workers that a YAML names by address. `podium worker` starts them, and one model holds each."""

import asyncio
from typing import Any

import grpc

from backends.protocol import worker_pb2 as pb
from backends.protocol.worker_pb2_grpc import WorkerStub
from backends.registry import BackendEntry, find_backend
from orchestrator.errors import ExitCause, LoadFailed, NoCapacity, PodiumError
from orchestrator.pool.capacity.admission import RETRY_SECONDS, MemoryAdmission
from orchestrator.pool.policy import MemoryFootprint
from orchestrator.pool.replica import Replica
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.endpoint import Endpoint
from orchestrator.pool.worker.remote import RemoteProcess, RemoteSettings, make_relative

# A worker that has just been released takes a moment to come back empty.
HOLD_TIMEOUT_SECONDS = 10
HOLD_RETRY_SECONDS = 0.2
RETRYABLE_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)


class AddressPlacement:
    def __init__(self, settings: RemoteSettings, admission: MemoryAdmission) -> None:
        self._settings = settings
        self._admission = admission

    async def launch(
        self, replica: Replica, backend: BackendEntry, request: pb.LoadRequest
    ) -> Worker:
        model, address = replica.model, replica.address
        if not self._settings.token:
            raise LoadFailed(f"Give `podium run` the --worker-token of the worker at {address}.")
        make_relative(request, model.folder)
        await self._admission.take_over(replica, f"The worker at {address}")
        endpoint = Endpoint(address, self._settings.token, self._settings.tls)
        process = await _hold(endpoint)
        wanted = find_backend(model.config.backend or process.backend)
        if model.config.backend and (wanted is None or wanted.name != process.backend):
            await process.stop()
            raise LoadFailed(
                f"The worker at {address} runs {process.backend}, but {model.where('backend')} "
                f"asks for {model.config.backend}. Change one of them."
            )
        return Worker(process.backend, process, endpoint)

    async def reserve(
        self, replica: Replica, backend: BackendEntry, estimate: pb.MemoryEstimate
    ) -> bool:
        await self._admission.reserve(replica, MemoryFootprint(models=1))
        return True


class _HeldProcess(RemoteProcess):
    """A remote worker that is ours for as long as its Hold call lasts."""

    def __init__(self, address: str, held: pb.Held, channel: grpc.aio.Channel, call: Any) -> None:
        super().__init__(address, held.pid)
        self.backend = held.backend
        self._channel = channel
        self._call = call
        # Nothing there is left to tell how it ended, and the usual way is a kill for memory.
        how = "The worker died, or cannot be reached."
        call.add_done_callback(lambda _: self.note_end(how, ExitCause.KILLED))

    async def stop(self, why: str = "") -> None:
        self.note_end(why or "The worker was stopped.", ExitCause.STOPPED)
        await self._channel.close()


async def _hold(endpoint: Endpoint) -> _HeldProcess:
    channel = endpoint.open()
    stub = endpoint.signing(WorkerStub(channel))
    failure: grpc.aio.AioRpcError | None = None
    try:
        async with asyncio.timeout(HOLD_TIMEOUT_SECONDS):
            while failure is None or failure.code() in RETRYABLE_CODES:
                call: Any = stub.Hold(pb.HoldRequest())
                try:
                    return _HeldProcess(endpoint.address, await call.read(), channel, call)
                except grpc.aio.AioRpcError as error:
                    failure = error
                await asyncio.sleep(HOLD_RETRY_SECONDS)
    except TimeoutError:
        pass
    except asyncio.CancelledError:
        await channel.close()
        raise
    await channel.close()
    raise _refusal(endpoint.address, failure)


def _refusal(address: str, failure: grpc.aio.AioRpcError | None) -> PodiumError:
    code = failure and failure.code()
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return LoadFailed(
            f"The worker at {address} has another token. Give both one --worker-token."
        )
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return NoCapacity(
            f"The worker at {address} is in use by another controller, or under another address. "
            "Unload its model there, or start one more `podium worker`.",
            retry_after=RETRY_SECONDS,
        )
    return LoadFailed(
        f"No worker answers at {address} ({failure.details() if failure else 'timed out'}). Check "
        "that `podium worker` runs there, and that both ends or neither use TLS."
    )
