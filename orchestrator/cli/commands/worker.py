"""`podium worker`."""

import contextlib
import logging
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from backends.registry import BACKENDS, BackendEntry, find_backend
from orchestrator.cli.flags.cluster import parse_token
from orchestrator.cli.flags.common import DEFAULT_MODELS_PATH, ModelsPath, flag, parse_address
from orchestrator.cli.output import fail, start_logging
from orchestrator.cli.systemd import notifier
from orchestrator.errors import LoadFailed

if TYPE_CHECKING:
    from orchestrator.pool.worker.process import TcpListener

log = logging.getLogger("podium")

_file = partial(flag, exists=True, dir_okay=False)


def worker(
    backend: Annotated[str, flag("backend", "The backend that runs the model.")] = BACKENDS[0].name,
    listen: Annotated[
        str, flag("listen", "The address on which to wait for a controller.", metavar="HOST:PORT")
    ] = "127.0.0.1:50051",
    token: Annotated[
        str,
        flag(
            "worker-token",
            "The secret token that a controller must send.",
            parser=parse_token,
            metavar="TOKEN",
        ),
    ] = "",
    tls_cert: Annotated[
        Path | None,
        _file("worker-tls-cert", "Serve with TLS, using the certificate in this PEM file."),
    ] = None,
    tls_key: Annotated[
        Path | None,
        _file("worker-tls-key", "The PEM file with the private key of --worker-tls-cert."),
    ] = None,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    debug: Annotated[bool, flag("debug", "Log all of the engine's output.")] = False,
) -> None:
    """Run one model for a controller on another machine, whose YAML says `worker: HOST:PORT`."""
    import asyncio

    from orchestrator.pool.worker.process import TcpListener

    start_logging(logging.DEBUG if debug else logging.INFO)
    notifier.attach()
    address = parse_address(listen)
    if (entry := find_backend(backend)) is None:
        fail(f"There is no backend {backend!r}. Use one of {', '.join(b.name for b in BACKENDS)}.")
    if not token:
        fail("Set PODIUM_WORKER_TOKEN or --worker-token to a secret, here and for `podium run`.")
    if bool(tls_cert) != bool(tls_key):
        fail("TLS needs both --worker-tls-cert and --worker-tls-key.")
    host = f"[{address.host}]" if ":" in address.host else address.host or "0.0.0.0"
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    listening = TcpListener(f"{host}:{address.port}", token, models_path, tls)
    try:
        with contextlib.suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(_serve(entry, listening))
    except LoadFailed as error:
        fail(f"{entry.name}: {error}")


async def _serve(backend: BackendEntry, listening: "TcpListener") -> None:
    import asyncio

    running = asyncio.create_task(_keep_one_running(backend, listening))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
    with notifier.feeding_watchdog():
        try:
            await running
        except asyncio.CancelledError:
            notifier.stopping()
            raise


async def _keep_one_running(backend: BackendEntry, listening: "TcpListener") -> None:
    """A worker exits when its controller lets go, which frees all that the model took."""
    import asyncio

    from orchestrator.pool.worker.process import WorkerProcess

    while True:
        _make_folder(listening.folder)
        process = await WorkerProcess.start_on_tcp(backend, listening)
        host = listening.address.rpartition(":")[0]
        listening = replace(listening, address=f"{host}:{process.port}")
        log.info("Listening on %s, with no model", listening.address)
        notifier.ready(f"Listening on {listening.address}")
        try:
            how = await asyncio.shield(process.ended)
        finally:
            await process.stop()
        if process.has_failed:
            log.error("%s", how)


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LoadFailed(
            f"The models folder {folder} cannot be made ({error.strerror}). Name another in "
            "--models-path."
        ) from error
