"""Flags that several commands share. Each has variables too: see `variables.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from orchestrator.cli.flags.variables import EnvVars

DEFAULT_MODELS_PATH = Path("models")
DEFAULT_ADDRESS = "127.0.0.1:8080"


@dataclass(frozen=True)
class Address:
    host: str  # empty is every interface
    port: int

    @property
    def url(self) -> str:
        """Where a client on this machine finds it."""
        host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


def parse_address(text: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT, such as {DEFAULT_ADDRESS} or :8080.")
    return Address(host.strip("[]"), int(port))


@dataclass(frozen=True)
class BaseUrl:
    """Where a proxy serves Podium, with its prefix and without /v1."""

    url: str


def parse_server(text: str) -> Address | BaseUrl:
    if "://" not in text:
        return parse_address(text)
    try:
        parts = urlsplit(text)
        is_plain = parts.hostname and parts.port != 0 and not set(text) & set("@?#{} ")
    except ValueError:
        is_plain = False
    if not (is_plain and text.isprintable() and parts.scheme in ("http", "https")):
        # It is not quoted, as it may hold a password.
        raise typer.BadParameter("--address is not a plain URL, such as https://example.com/llm.")
    return BaseUrl(text.rstrip("/").removesuffix("/v1"))


def _check_listening_address(text: str) -> None:
    """Other programs put streets, MAC addresses and their database in ADDRESS."""
    if (host := parse_address(text).host) not in ("", "localhost"):
        ip_address(host)


def flag(
    name: str,
    description: str,
    *,
    also: str = "",
    old_name: str = "",
    check_bare: Callable[[str], object] = str,
    **settings: Any,
) -> Any:
    """`also` is a second name for its variable, where LocalAI's is not the flag's own."""
    variables = EnvVars(tuple(filter(None, [name.upper().replace("-", "_"), also])), check_bare)
    return typer.Option(
        *(f"--{one}" for one in (name, old_name) if one),
        help=description,
        envvar=variables.prefixed,
        callback=variables.settle,
        **settings,
    )


ModelsPath = Annotated[
    Path, flag("models-path", "The folder of model files and their YAML.", file_okay=False)
]
ModelsConfigFile = Annotated[
    Path | None,
    flag(
        "models-config-file",
        "One more YAML file of models, which may be outside the models folder.",
        also="CONFIG_FILE",
        old_name="config-file",
        exists=True,
        dir_okay=False,
    ),
]
AddressText = Annotated[
    str, flag("address", "The server's HOST:PORT.", check_bare=_check_listening_address)
]
AddressOrUrl = Annotated[
    str,
    flag(
        "address",
        "The server's HOST:PORT, or its URL behind a proxy.",
        check_bare=_check_listening_address,
    ),
]
ApiKey = Annotated[
    str,
    flag(
        "api-key",
        "The server's API key. If several are given, the first is used.",
        also="API_KEYS",
        show_default=False,
    ),
]
