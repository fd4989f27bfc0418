"""Builds the HTTP server around a catalog."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Sequence
from functools import partial
from types import FrameType

import uvicorn

from orchestrator.api.app import create_app
from orchestrator.api.settings import HttpSettings
from orchestrator.cli.flags.common import Address
from orchestrator.cli.output import fail
from orchestrator.cli.protocol import HttpProtocol
from orchestrator.cli.protocol.connections import ConnectionTable, raise_descriptor_limit
from orchestrator.cli.systemd import notifier
from orchestrator.config.catalog import Catalog
from orchestrator.pool.policy import PoolPolicy
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.load_options import LoadDefaults
from orchestrator.pool.worker.remote import RemoteSettings
from orchestrator.service.models.gallery import GallerySettings
from orchestrator.service.service import Service
from orchestrator.service.text.media_input.settings import MediaSettings

log = logging.getLogger("podium")

LAST_WRITE_SECONDS = 1
UNLOAD_SECONDS = 30  # ample for the workers to write their prompt caches and end
# Longer than nginx's 60 s, so that a proxy never reuses a connection that we are closing.
IDLE_CONNECTION_SECONDS = 75


def listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family, backlog=2048)
    except OSError as error:
        fail(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            "Choose another with --address."
        )


def _warn_of_unused_gpu() -> None:
    from backends.llama_build.advice import unused_gpu

    if advice := unused_gpu():
        log.warning("%s", advice)


class DrainingServer(uvicorn.Server):
    """It lets requests finish when it is told to stop, and then ends the rest with an error."""

    def __init__(self, config: uvicorn.Config, service: Service, drain_seconds: float) -> None:
        super().__init__(config)
        self._service = service
        self._drain_seconds = drain_seconds
        self._announced: list[str] | None = None

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        with notifier.feeding_watchdog():
            await super().serve(sockets)

    async def on_tick(self, counter: int) -> bool:
        """Ticks begin once requests are answered. systemd is told what /readyz would say."""
        if (waiting := self._service.still_to_load) != self._announced:
            self._announced = waiting
            if waiting:
                notifier.status(f"Loading {waiting[0]}")
            else:
                address = Address(*self.servers[0].sockets[0].getsockname()[:2])
                notifier.ready(f"Listening on {address.url}")
                # A driver may take seconds to answer, which neither a start nor a stop waits for.
                threading.Thread(target=_warn_of_unused_gpu, daemon=True).start()
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit:
            self._drain_seconds = 0
        else:
            super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        notifier.stopping(self._drain_seconds + UNLOAD_SECONDS)
        if in_hand := len(self.server_state.tasks):
            log.info("Finishing %d requests. Stop it again to end them now.", in_hand)
        self._service.stop_downloads()
        cutting_off = asyncio.create_task(self._cut_off())
        await super().shutdown(sockets)
        cutting_off.cancel()

    async def _cut_off(self) -> None:
        started = time.monotonic()
        # A signal handler may lower the limit, and cannot safely wake a task.
        while time.monotonic() - started < self._drain_seconds:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await self._service.close()
        await asyncio.sleep(LAST_WRITE_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def make_server(
    catalog: Catalog,
    defaults: LoadDefaults,
    settings: HttpSettings,
    policy: PoolPolicy | None = None,
    preload: Sequence[str] = (),
    gallery: GallerySettings | None = None,
    remote: RemoteSettings | None = None,
    media: MediaSettings | None = None,
) -> DrainingServer:
    raise_descriptor_limit()
    service = Service(catalog, Pool(defaults, policy, remote), preload, gallery, media)
    config = uvicorn.Config(
        create_app(service, settings),
        http=partial(HttpProtocol, settings=settings, table=ConnectionTable()),  # type: ignore[arg-type]
        proxy_headers=False,  # the app reads them
        log_config=None,
        access_log=False,
        ws="none",
        timeout_keep_alive=IDLE_CONNECTION_SECONDS,
    )
    return DrainingServer(config, service, settings.drain_seconds)
