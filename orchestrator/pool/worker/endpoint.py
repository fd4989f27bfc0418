"""A worker's address and credentials, and the gRPC channel to it."""

from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import grpc

from backends.protocol.channel import CHANNEL_OPTIONS, KEEPALIVE_OPTIONS, credential

Stub = TypeVar("Stub")

# The default would add a second to every start.
RECONNECT_MS_HERE, RECONNECT_MS_ELSEWHERE = 10, 200


@dataclass(frozen=True)
class Tls:
    authority: bytes  # the certificates, as PEM, of which one must have signed the worker's
    name: str = ""  # that its certificate must have; empty is the address's host


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str = field(default="", repr=False)  # a private socket needs none
    tls: Tls | None = None

    def open(self) -> grpc.aio.Channel:
        pause = RECONNECT_MS_ELSEWHERE if self.token else RECONNECT_MS_HERE
        options: list[tuple[str, object]] = [
            *CHANNEL_OPTIONS,
            *(KEEPALIVE_OPTIONS if self.token else ()),
            ("grpc.initial_reconnect_backoff_ms", pause),
            ("grpc.max_reconnect_backoff_ms", pause),
            ("grpc.enable_http_proxy", 0),
        ]
        # With no scheme, a host that is called `unix` would be read as one.
        target = f"dns:///{self.address}" if self.token else self.address
        if self.tls is None:
            return grpc.aio.insecure_channel(target, options)
        if self.tls.name:
            options.append(("grpc.ssl_target_name_override", self.tls.name))
        trusted = grpc.ssl_channel_credentials(self.tls.authority)
        return grpc.aio.secure_channel(target, trusted, options)

    def signing(self, stub: Stub) -> Stub:
        """gRPC's own call credentials need TLS, and an interceptor would slow every message."""
        for name, method in vars(stub).items() if self.token else ():
            setattr(stub, name, partial(method, metadata=[credential(self.token)]))
        return stub
