"""The flags of `podium run` that reach other machines."""

import re
import ssl
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.flags.common import flag
from orchestrator.cli.output import fail

if TYPE_CHECKING:
    from orchestrator.pool.worker.remote import RemoteSettings

_flag = partial(flag, rich_help_panel="Other machines")


def parse_token(text: str) -> str:
    if not re.fullmatch("[!-~]*", text):  # gRPC's metadata takes nothing else
        raise typer.BadParameter("Use ASCII with no spaces, such as from `openssl rand -hex 24`.")
    return text


@dataclass(frozen=True)
class ClusterFlags:
    ray: Annotated[
        str, _flag("ray", "Run workers on this Ray cluster, or `auto`.", metavar="ADDRESS")
    ] = ""
    worker_token: Annotated[
        str,
        _flag(
            "worker-token",
            "The secret token that each `podium worker` was started with.",
            parser=parse_token,
            metavar="TOKEN",
        ),
    ] = ""
    worker_tls_ca: Annotated[
        Path | None,
        _flag(
            "worker-tls-ca",
            "Connect to workers with TLS, and trust the certificates in this PEM file.",
            exists=True,
            dir_okay=False,
        ),
    ] = None
    worker_tls_name: Annotated[
        str,
        _flag(
            "worker-tls-name", "The name in the workers' certificates, if it is not their host's."
        ),
    ] = ""

    def connect(self) -> "RemoteSettings":
        from orchestrator.pool.worker.endpoint import Tls
        from orchestrator.pool.worker.remote import RemoteSettings

        if self.worker_tls_name and not self.worker_tls_ca:
            fail("--worker-tls-name needs --worker-tls-ca, which turns TLS on.")
        authority = self.worker_tls_ca
        tls = Tls(_read_certificates(authority), self.worker_tls_name) if authority else None
        if self.ray:
            _join_ray(self.ray)
        return RemoteSettings(bool(self.ray), self.worker_token, tls)


def _read_certificates(file: Path) -> bytes:
    try:
        ssl.create_default_context(cafile=file)
    except OSError:
        fail(f"{file}, of --worker-tls-ca, holds no certificate. Give one in PEM form.")
    return file.read_bytes()


def _join_ray(address: str) -> None:
    from orchestrator.pool.worker.process import how_to_add

    if find_spec("ray") is None:
        fail(f"--ray needs Ray. {how_to_add('ray')}")
    way_out = "Run this on a machine that `ray start` has joined to it."
    if not re.fullmatch(r"auto|[^/\s]+:[0-9]{1,5}", address):  # `local` would start a cluster
        fail(f"--ray takes `auto`, or the HOST:PORT of the cluster's head. {way_out}")
    from orchestrator.pool.placement.ray.placement import connect

    try:
        connect(address)
    except Exception as error:  # Ray raises many kinds
        fail(f"Cannot join the Ray cluster at {address}: {error} {way_out}")
