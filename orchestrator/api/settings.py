"""What the HTTP server is told at its start. The command line reads its defaults from here."""

import re
from dataclasses import dataclass, field

HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?", re.ASCII)
PREFIX = re.compile(r"(/[\w.~@:+=-]+)*/?", re.ASCII)


@dataclass(frozen=True)
class Access:
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    admin_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_hosts: tuple[str, ...] = ()  # patterns, such as *.example.com
    cors_origins: tuple[str, ...] = ()  # in each, "*" is any text
    key_names: tuple[str, ...] = ()  # of the API keys and then the admin keys, or of none

    @property
    def origin_pattern(self) -> str:
        return "|".join(re.escape(one).replace(r"\*", ".*") for one in self.cors_origins)

    @property
    def named_keys(self) -> list[tuple[str, str]]:
        """Each key and its name. The default tells its place, since a digest would help a guess."""
        defaults = [f"key-{n + 1}" for n in range(len(self.api_keys))]
        defaults += [f"admin-{n + 1}" for n in range(len(self.admin_keys))]
        keys = (*self.api_keys, *self.admin_keys)
        return list(zip(keys, self.key_names or defaults, strict=True))


@dataclass(frozen=True)
class Proxy:
    root_path: str = ""
    external_base_url: str = ""
    trusted: tuple[str, ...] = ("127.0.0.0/8", "::1")


@dataclass(frozen=True)
class Limits:
    """Each is named for its flag, if it has one."""

    upload_limit: int = 15  # in MB of 2**20 bytes, as in LocalAI
    max_json_depth: int = 64
    max_json_values: int = 1_000_000
    max_json_objects: int = 50_000  # arrays too; checking one costs as much as 100 numbers
    max_messages: int = 10_000
    max_choices: int = 128
    max_stops: int = 64
    header_limit: int = 64  # in KB of 1,024 bytes; browsers send every cookie of localhost
    media_allowance: int = 0  # MB of base64 that a chat's body may have beyond upload_limit


@dataclass(frozen=True)
class HttpSettings:
    keep_alive_seconds: float = 15
    drain_seconds: float = 30
    send_seconds: float = 60
    serve_metrics: bool = True
    serve_page: bool = True
    access: Access = Access()
    proxy: Proxy = Proxy()
    limits: Limits = Limits()
    header_seconds: float = 10
    body_seconds: float = 20
