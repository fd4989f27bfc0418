"""The token check and TLS of a worker that listens on TCP."""

import hmac
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc

from backends.protocol.channel import (
    CHANNEL_OPTIONS,
    KEEPALIVE_OPTIONS,
    TOKEN_VARIABLE,
    credential,
)


def server_on_tcp(address: str, cert: Path | None, key: Path | None) -> tuple[grpc.aio.Server, int]:
    """With its port."""
    if not (token := os.environ.pop(TOKEN_VARIABLE, "")):
        sys.exit(f"--listen needs a token in {TOKEN_VARIABLE}.")
    # By default gRPC shares a port with whoever has it already.
    options = (*CHANNEL_OPTIONS, *KEEPALIVE_OPTIONS, ("grpc.so_reuseport", 0))
    server = grpc.aio.server(interceptors=[_TokenCheck(token)], options=options)
    try:
        if not (cert and key):
            return server, server.add_insecure_port(address)
        tls = grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])
        return server, server.add_secure_port(address, tls)
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else "it is taken, or not this machine's"
        also = ", or the TLS files do not fit" if cert and isinstance(error, RuntimeError) else ""
        sys.exit(f"Cannot listen on {address}: {cause}{also}.")


class _TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._header, value = credential(token)
        self._value = value.encode()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata).get(self._header, "")
        if hmac.compare_digest(given.encode(), self._value):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)  # of this kind, it reads no message


async def _refuse(_: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "This worker has another token.")
