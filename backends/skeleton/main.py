"""A worker process from start to end. A backend's `__main__.py` calls `run_worker`."""

import argparse
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

import grpc
import psutil
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from backends.protocol.channel import CHANNEL_OPTIONS, LISTENING, TOKEN_VARIABLE
from backends.protocol.worker_pb2_grpc import add_WorkerServicer_to_server
from backends.skeleton.backend import Backend
from backends.skeleton.network import server_on_tcp
from backends.skeleton.servicer import Servicer


def run_worker(make_backend: Callable[[], Backend]) -> None:
    options = _parse_options()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    threading.Thread(target=_exit_with_parent, args=(options.socket,), daemon=True).start()
    uvloop.run(_serve(make_backend(), options))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Serve one model until standard input closes.")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--socket", type=Path, help="the Unix socket to listen on")
    where.add_argument("--listen", metavar="HOST:PORT", help=f"with a token in {TOKEN_VARIABLE}")
    parser.add_argument("--tls", type=Path, nargs=2, default=(None, None), metavar=("CERT", "KEY"))
    parser.add_argument("--name", default="", help="the backend's, for Hold")
    return parser.parse_args()


def _exit_with_parent(socket: Path | None) -> None:
    """The parent holds the other end of standard input, which closes however the parent ends."""
    while os.read(sys.stdin.fileno(), 4096):
        pass
    _exit(socket)


def _exit(socket: Path | None) -> NoReturn:
    if socket:
        with contextlib.suppress(OSError):
            socket.unlink()
            socket.parent.rmdir()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()
    # An orderly exit would wait for a compute thread that may be deep inside the engine.
    os._exit(0)


async def _serve(backend: Backend, options: argparse.Namespace) -> None:
    if options.listen:
        server, port = server_on_tcp(options.listen, *options.tls)
    else:
        server, port = grpc.aio.server(options=CHANNEL_OPTIONS), 0
        server.add_insecure_port(f"unix:{options.socket}")
    models_folder = Path.cwd() if options.listen else None
    servicer = Servicer(backend, options.name, partial(_exit, options.socket), models_folder)
    add_WorkerServicer_to_server(servicer, server)
    health_servicer = health.aio.HealthServicer()
    await health_servicer.set("", health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_servicer, server)
    await server.start()
    if port:
        print(f"{LISTENING}{port}", flush=True)
    await server.wait_for_termination()
