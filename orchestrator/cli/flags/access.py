"""The flags of `podium run` that say who may reach it, and by what way."""

import logging
import re
import socket
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address, ip_network
from typing import Annotated
from urllib.parse import urlsplit

import typer

from orchestrator.api.settings import HOST, PREFIX, Access, Proxy
from orchestrator.cli.flags.common import Address, flag
from orchestrator.cli.flags.units import listed
from orchestrator.cli.output import fail

log = logging.getLogger("podium")

NAME_PATTERN = re.compile(r"[\w.*-]+", re.ASCII)
KEY_NAME = re.compile(r"[\w.@-]{1,64}")
ORIGIN = re.compile(rf"\*|[a-z][a-z0-9+.-]*://{HOST.pattern}", re.ASCII)
BASE_URL = re.compile(rf"https?://{HOST.pattern}{PREFIX.pattern}", re.ASCII)

_access = partial(flag, rich_help_panel="Access")
_proxy = partial(flag, rich_help_panel="Behind a proxy")


def _parse_origins(text: str) -> str:
    origins = [origin.removesuffix("/").lower() for origin in listed([text])]
    if not all(map(ORIGIN.fullmatch, origins)):
        raise typer.BadParameter(f"{text!r} is not an origin, such as https://chat.example.com.")
    return ",".join(origins)


@dataclass(frozen=True, repr=False)
class AccessFlags:
    api_keys: Annotated[
        list[str] | None,
        _access(
            "api-keys", "API keys. A client must send one of them.", also="API_KEY", metavar="KEYS"
        ),
    ] = None
    admin_keys: Annotated[
        list[str] | None,
        _access(
            "admin-keys",
            "If set, only these keys may manage models, and see and cancel requests.",
            also="ADMIN_KEY",
            metavar="KEYS",
        ),
    ] = None
    allow_insecure_public_bind: Annotated[
        bool, _access("allow-insecure-public-bind", "Accept other machines without an API key.")
    ] = False
    allowed_hosts: Annotated[
        list[str] | None,
        _access(
            "allowed-hosts",
            "More host names to answer to, when there is no API key.",
            metavar="NAMES",
        ),
    ] = None
    cors: Annotated[bool, _access("cors", "Let web pages of any origin call the server.")] = False
    cors_allow_origins: Annotated[
        list[str] | None,
        _access(
            "cors-allow-origins",
            "Let web pages of only these origins call the server.",
            metavar="ORIGINS",
            parser=_parse_origins,
        ),
    ] = None
    key_names: Annotated[
        list[str] | None,
        _access(
            "key-names",
            "A name for each API key and then each admin key, to show in place of the key.",
            metavar="NAMES",
            show_default="key-1, key-2, admin-1",
        ),
    ] = None

    def access(
        self,
        address: Address,
        proxy: Proxy,
        more_origins: tuple[str, ...] = (),
        more_hosts: tuple[str, ...] = (),
    ) -> Access:
        api_keys = _keys("--api-keys", self.api_keys)
        origins = listed(self.cors_allow_origins) or (("*",) if self.cors else ())
        origins += more_origins
        hosts = listed(self.allowed_hosts)
        _check("--allowed-hosts", hosts, NAME_PATTERN, "llm.example.com or *.example.com")
        if not api_keys:
            self._consider_having_no_key(address, origins)
        own_names = filter(None, [address.host, urlsplit(proxy.external_base_url).hostname])
        names = tuple(name.lower() for name in (*hosts, *more_hosts, *own_names))
        admin_keys = _keys("--admin-keys", self.admin_keys)
        key_names = _key_names(listed(self.key_names), (*api_keys, *admin_keys))
        return Access(api_keys, admin_keys, names, origins, key_names)

    def _consider_having_no_key(self, address: Address, origins: tuple[str, ...]) -> None:
        if _is_public(address.host):
            danger = f"Anyone who can reach {address.host}:{address.port} can use this server"
            if not self.allow_insecure_public_bind:
                fail(
                    f"{danger}, so it did not start. Set --api-keys, or listen on "
                    f"127.0.0.1:{address.port}, or pass --allow-insecure-public-bind."
                )
            log.warning("%s, as it has no --api-keys.", danger)
        if "*" in origins:
            log.warning("Any web page can use this server. Set --api-keys or --cors-allow-origins.")


@dataclass(frozen=True)
class ProxyFlags:
    root_path: Annotated[
        str, _proxy("root-path", "The path prefix that a proxy serves Podium under, such as /llm.")
    ] = ""
    external_base_url: Annotated[
        str,
        _proxy(
            "external-base-url",
            "The public URL to use in links, whatever a request's headers say.",
            also="BASE_URL",
        ),
    ] = ""
    trusted_proxies: Annotated[
        list[str] | None,
        _proxy(
            "trusted-proxies",
            "The proxies whose X-Forwarded headers are believed.",
            metavar="NETWORKS",
            show_default="loopback",
        ),
    ] = None

    def proxy(self) -> Proxy:
        _check("--root-path", (self.root_path,), PREFIX, "/llm")
        if self.external_base_url:
            example = "https://example.com/llm"
            _check("--external-base-url", (self.external_base_url,), BASE_URL, example)
        try:
            given = [str(ip_network(one, strict=False)) for one in listed(self.trusted_proxies)]
        except ValueError as error:
            fail(f"--trusted-proxies: {error}. Give such as 10.0.0.5 or 172.16.0.0/12.")
        trusted = tuple(given) or Proxy.trusted
        return Proxy(self.root_path.rstrip("/"), self.external_base_url.rstrip("/"), trusted)


def _keys(name: str, given: list[str] | None) -> tuple[str, ...]:
    if given and not listed(given):  # such as "$KEY", where KEY was never set
        fail(f"{name} is empty, which would let everyone in. Give a key, or leave the flag out.")
    return listed(given)


def _key_names(names: tuple[str, ...], keys: tuple[str, ...]) -> tuple[str, ...]:
    if names and len(names) != len(keys):
        fail(
            f"--key-names has {len(names)} and there are {len(keys)} keys. Give one name for each "
            "of --api-keys and then for each of --admin-keys, in their order."
        )
    # No name is quoted, as it may be a key that was put here by mistake.
    if not set(names).isdisjoint(keys) or not all(map(KEY_NAME.fullmatch, names)):
        fail(
            "Each of --key-names must be up to 64 letters, digits and . _ @ -, and must not be "
            "a key, since names are shown and logged. Give such as ann,indexer."
        )
    return names


def _check(name: str, values: tuple[str, ...], form: re.Pattern[str], example: str) -> None:
    for value in values:
        if not form.fullmatch(value):
            fail(f"{name} cannot be {value!r}. Give such as {example}.")


def _is_public(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host or "0.0.0.0", None)
    except (OSError, UnicodeError) as error:
        fail(f"Cannot listen on {host}: {error}. Choose another with --address.")
    return not all(ip_address(address[0]).is_loopback for *_, address in found)
