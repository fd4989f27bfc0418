"""The connection to a LocalAI backend, which is started first if it is a program."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import grpc

from backends.protocol import localai_pb2 as localai
from backends.protocol.channel import CHANNEL_OPTIONS
from backends.protocol.localai_pb2_grpc import BackendStub
from backends.skeleton.errors import BadRequest, CannotLoad, Unsupported, WorkerError

START_SECONDS = 120
DIAL_SECONDS = 5
POLL_SECONDS = 0.1
TOKEN_VARIABLE = "LOCALAI_GRPC_AUTH_TOKEN"
OPTIONS = (
    *CHANNEL_OPTIONS,
    ("grpc.initial_reconnect_backoff_ms", 50),
    ("grpc.max_reconnect_backoff_ms", 50),
    ("grpc.enable_http_proxy", 0),
)


def is_program(target: str) -> bool:
    return os.sep in target


class BackendConnection:
    def __init__(self, target: str, on_progress: Callable[[], None]) -> None:
        self.target = target
        self.address = _start(Path(target)) if is_program(target) else target
        token = os.environ.get(TOKEN_VARIABLE)
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.stub = BackendStub(grpc.insecure_channel(self.address, OPTIONS))
        self._wait_until_healthy(START_SECONDS if is_program(target) else DIAL_SECONDS, on_progress)

    def call(self, method: Any, request: object, go_on: Callable[[], object]) -> Any:
        """`go_on` is asked all the while, and cancels the call by returning False."""
        with self.translating_errors():
            future = method.future(request, metadata=self.metadata)
            while go_on() is not False:
                with suppress(grpc.FutureTimeoutError):
                    return future.result(POLL_SECONDS)
            future.cancel()
            raise WorkerError("The request was cancelled.")

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
            if code == grpc.StatusCode.UNAVAILABLE:
                _give_up(f"The connection to {self.target} broke: {details}")
            if code == grpc.StatusCode.UNIMPLEMENTED:
                message = f"The backend at {self.target} cannot do that. Ask another model."
                raise Unsupported(message) from None
            kind = BadRequest if code == grpc.StatusCode.INVALID_ARGUMENT else WorkerError
            raise kind(f"The backend at {self.target} failed: {details}") from None

    def _wait_until_healthy(self, seconds: float, on_progress: Callable[[], None]) -> None:
        deadline = time.monotonic() + seconds
        while True:
            on_progress()
            try:
                reply = self.stub.Health(
                    localai.HealthMessage(), 1, self.metadata, wait_for_ready=True
                )
                fault = "" if reply.message == b"OK" else f"its health is {reply.message[:80]!r}"
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                    message = f"{self.target} wants its token. Set {TOKEN_VARIABLE}."
                    raise CannotLoad(message) from None
                fault = error.code().name
            if not fault:
                return
            if time.monotonic() > deadline:
                raise CannotLoad(
                    f"No LocalAI backend answered at {self.target} in {seconds} s ({fault}). "
                    "Start it, or correct --external-grpc-backends."
                )
            time.sleep(POLL_SECONDS)


def _start(program: Path) -> str:
    """It shares this worker's output and process group, and so its end."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    env = os.environ | {"LLAMA_MEDIA_MARKER": "<__media__>"}  # or llama.cpp makes one up
    try:
        process = subprocess.Popen(
            [program, "--addr", address], cwd=program.parent, stdin=subprocess.DEVNULL, env=env
        )
    except OSError as error:
        raise CannotLoad(
            f"{program} cannot be run: {error.strerror}. It must be an executable file."
        ) from None

    def follow() -> None:
        _give_up(f"{program} exited with status {process.wait()}.")

    threading.Thread(target=follow, daemon=True).start()
    return address


def _give_up(cause: str) -> NoReturn:
    """The model went with the backend. The controller loads it anew once this worker has died."""
    print(cause, file=sys.stderr, flush=True)
    os._exit(1)
