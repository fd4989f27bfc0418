"""Has Ray find a node for each worker, by the CPUs, GPUs and memory that it needs."""

import asyncio
import logging
import os
import secrets
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from gallery.errors import GalleryError
from gallery.store.layout import ModelPaths
from gallery.store.record import read_record
from orchestrator.config.catalog import Model
from orchestrator.config.downloads import ModelDownload
from orchestrator.errors import ExitCause, LoadFailed, NoCapacity
from orchestrator.pool import clock
from orchestrator.pool.capacity.admission import RETRY_SECONDS, MemoryAdmission
from orchestrator.pool.placement.ray.agent import (
    LaunchSpec,
    NodeAgent,
    NodeUnsuitable,
    WorkerStarted,
)
from orchestrator.pool.placement.ray.reservation import (
    Reservation,
    ResourceRequest,
    describe_cluster,
    free_in_all,
    live_nodes,
)
from orchestrator.pool.policy import WORKER_OVERHEAD_BYTES, MemoryFootprint, PoolPolicy
from orchestrator.pool.replica import Replica, WorkerSpec, footprint_of
from orchestrator.pool.worker.client import Worker
from orchestrator.pool.worker.endpoint import Endpoint
from orchestrator.pool.worker.exit import WorkerExit
from orchestrator.pool.worker.load_options import files_of
from orchestrator.pool.worker.remote import RemoteProcess, RemoteSettings, make_relative

# Ray grants what is free within milliseconds, so longer than this means that it is not.
GRANT_SECONDS = 1
# What was only just released may take a few of its rounds of scheduling.
RELEASE_SECONDS = 3
MOST_DEFAULT_THREADS = 8
MOST_NODES_TRIED = 8
UNREACHABLE = "Its worker cannot be reached at {} ({}). Check the firewall, and --worker-tls-name."


def connect(address: str) -> None:
    ray.init(address, logging_level=logging.WARNING)


class _PlacedProcess(RemoteProcess):
    def __init__(
        self, started: WorkerStarted, node_id: str, agent: Any, reservation: Reservation
    ) -> None:
        super().__init__(started.node, started.pid)
        self.node_id = node_id
        self.needs = reservation.needs
        self.reservations = [reservation]
        self._agent = agent
        self._watching = asyncio.create_task(self._watch())

    async def stop(self, why: str = "") -> None:
        self.note_end(why or "The worker was stopped.", ExitCause.STOPPED)
        while self.reservations:
            await asyncio.to_thread(self.reservations.pop().release)

    async def _watch(self) -> None:
        try:
            ending: WorkerExit = await self._agent.ended.remote()
            self.note_end(ending.message, ending.cause)
        except RayError:
            self.note_end("Ray has lost the node, or the worker's agent on it.")


class RayPlacement:
    def __init__(
        self, settings: RemoteSettings, policy: PoolPolicy, admission: MemoryAdmission
    ) -> None:
        self._tls = settings.tls
        self._policy = policy
        self._admission = admission
        # Only a worker can tell, so a model's first one is placed by its CPUs and GPUs alone.
        self._memory: dict[str, tuple[WorkerSpec, int]] = {}
        self._placed: WeakKeyDictionary[Replica, _PlacedProcess] = WeakKeyDictionary()

    async def launch(
        self, replica: Replica, backend: BackendEntry, request: pb.LoadRequest
    ) -> Worker:
        model, nodes = replica.model, await asyncio.to_thread(live_nodes)
        make_relative(request, model.folder)
        if not request.threads:
            smallest = min((node.cpus for node in nodes.values()), default=MOST_DEFAULT_THREADS)
            request.threads = max(1, min(int(smallest), MOST_DEFAULT_THREADS))
        spec, memory_bytes = self._memory.get(model.name, (None, 0))
        gpus = _num_gpus(model, backend, has_any=any(node.gpus for node in nodes.values()))
        needs = ResourceRequest(request.threads, gpus, memory_bytes if spec == replica.spec else 0)
        launch_spec = self._launch_spec(model, backend, request, needs)

        unsuitable: dict[str, NodeUnsuitable] = {}
        large_enough = {name for name, size in nodes.items() if needs.fits_in(size)}
        while len(unsuitable) < MOST_NODES_TRIED and not (
            unsuitable and large_enough <= unsuitable.keys()
        ):
            reservation = await self._reserve_node(replica, needs, unsuitable)
            with ExitStack() as unless_started:
                unless_started.callback(reservation.release)
                node_id = await reservation.node_id()
                agent, outcome = await _start_agent(reservation, launch_spec)
                if isinstance(outcome, WorkerStarted):
                    process = _PlacedProcess(outcome, node_id, agent, reservation)
                    endpoint = Endpoint(outcome.address, launch_spec.token, self._tls)
                    worker = Worker(backend.name, process, endpoint)
                    if not (cause := await worker.why_unreachable()):
                        unless_started.pop_all()
                        self._placed[replica] = process
                        return worker
                    outcome = NodeUnsuitable(
                        outcome.node, UNREACHABLE.format(outcome.address, cause)
                    )
                unsuitable[node_id] = outcome
        raise LoadFailed(_causes(unsuitable).strip())

    async def reserve(
        self, replica: Replica, backend: BackendEntry, estimate: pb.MemoryEstimate
    ) -> bool:
        process = self._placed[replica]
        if process.ended.done():
            raise process.ended.result().as_error()
        if not process.needs.memory_bytes:
            memory_bytes = max(footprint_of(estimate).ram_bytes, WORKER_OVERHEAD_BYTES)
            self._memory[replica.spec.name] = replica.spec, memory_bytes
            memory = Reservation(ResourceRequest(memory_bytes=memory_bytes), on=process.node_id)
            process.reservations.append(memory)
            if not await memory.is_granted(GRANT_SECONDS):
                return False
        await self._admission.reserve(replica, MemoryFootprint(models=1))
        return True

    async def _reserve_node(
        self, replica: Replica, needs: ResourceRequest, unsuitable: dict[str, NodeUnsuitable]
    ) -> Reservation:
        siblings = {
            process.node_id
            for other, process in self._placed.items()
            if other.spec == replica.spec and not process.ended.done()
        }
        # Replicas on one node would fail together.
        for avoided in [*([siblings | unsuitable.keys()] if siblings else []), unsuitable.keys()]:
            reservation = Reservation(needs, not_on=avoided)
            with ExitStack() as unless_granted:
                unless_granted.callback(reservation.release)
                is_last = avoided == unsuitable.keys()
                if await reservation.is_granted(GRANT_SECONDS) or (
                    is_last and await self._wait_for(reservation, replica, unsuitable)
                ):
                    unless_granted.pop_all()
                    return reservation
        raise NoCapacity(
            f"There is no room for {replica.spec.name!r} on the cluster: it needs {needs} on one "
            f"node. {await asyncio.to_thread(describe_cluster)} {_causes(unsuitable)}Add a node, "
            "or lower its threads, context_size or cache_tokens.",
            retry_after=RETRY_SECONDS,
            keys=("threads", "context_size", "cache_tokens"),
        )

    async def _wait_for(
        self, reservation: Reservation, replica: Replica, unsuitable: dict[str, NodeUnsuitable]
    ) -> bool:
        """Our own idle models are evicted meanwhile, where that can help."""
        deadline = clock.now() + max(self._policy.room_seconds, RELEASE_SECONDS)
        needs = reservation.needs
        while replica.leases or not replica.dismissed:
            if replica.is_deserted:
                raise self._admission.abandon(replica)
            nodes = await asyncio.to_thread(live_nodes)
            large_enough = {
                name for name, size in nodes.items() if needs.fits_in(size)
            } - unsuitable.keys()
            lacks_gpus = needs.gpus > (await asyncio.to_thread(free_in_all)).gpus
            evictable = [
                other
                for other, own in self._placed.items()
                if own.node_id in large_enough and (own.needs.gpus or not lacks_gpus)
            ]
            if await self._admission.evict_one(replica, evictable):
                deadline = max(deadline, clock.now() + RELEASE_SECONDS)
            elif clock.now() >= deadline:
                break
            if await reservation.is_granted(GRANT_SECONDS):
                return True
        return False

    def _launch_spec(
        self, model: Model, backend: BackendEntry, request: pb.LoadRequest, needs: ResourceRequest
    ) -> LaunchSpec:
        return LaunchSpec(
            model=model.name,
            backend=backend.name,
            folder=model.folder,
            files=tuple(files_of(request)),
            downloads=model.downloads,
            origins=_origins(model),
            has_gpu=needs.gpus > 0,
            wants_tls=self._tls is not None,
            token=secrets.token_urlsafe(32),
            offered=tuple(one for one in files_of(request) if os.path.exists(model.folder / one)),  # noqa: PTH110
        )


async def _start_agent(
    reservation: Reservation, launch_spec: LaunchSpec
) -> tuple[Any, WorkerStarted | NodeUnsuitable]:
    agent = (
        ray.remote(NodeAgent)
        .options(
            num_cpus=reservation.needs.cpus,
            num_gpus=reservation.needs.gpus,
            scheduling_strategy=PlacementGroupSchedulingStrategy(reservation.group),
            runtime_env={"env_vars": {"PYTHONUTF8": "1"}},  # whatever the node's locale
        )
        .remote()
    )
    try:
        return agent, await agent.start.remote(launch_spec)
    except RayError as error:
        last_line = str(error).strip().rpartition("\n")[2]
        cause = f"Ray could not run Podium there ({last_line}). Install it on every node."
        return agent, NodeUnsuitable(f"node {(await reservation.node_id())[:6]}", cause)


def _num_gpus(model: Model, backend: BackendEntry, *, has_any: bool) -> float:
    config = model.config
    if config.gpus is not None:
        return config.gpus
    if not (has_any and backend.uses_gpu) or config.gpu_layers == 0:
        return 0
    return len(config.tensor_split) or 1


def _origins(model: Model) -> tuple[ModelDownload, ...]:
    with suppress(GalleryError):  # a node that needs them says which file it lacks
        record = read_record(ModelPaths(model.folder, model.name).record)
        files = [file for file in (record and record.files) or () if file.sha256]
        return tuple(
            ModelDownload(one.filename, one.uri, one.sha256 or "") for one in files if one.uri
        )
    return ()


def _causes(unsuitable: dict[str, NodeUnsuitable]) -> str:
    return "".join(f"On {node.node}: {node.cause} " for node in unsuitable.values())
