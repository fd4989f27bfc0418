"""Decides who may call a route, by the tags of `http/tags.py`, before its body is read.

With no API key, being on this machine is what admits a client. A page in the user's browser is on
this machine too, so its Origin is checked, and so is Host, which gives DNS rebinding away.
"""

import hashlib
import hmac
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from orchestrator.api.http.errors import error_response
from orchestrator.api.http.origin import external_origin
from orchestrator.api.http.request_record import current_record
from orchestrator.api.http.tags import ADMIN, MAY_ADMINISTER, PUBLIC
from orchestrator.api.middleware.paths import tags_of
from orchestrator.api.settings import HOST, Access
from orchestrator.caller import Caller, caller_variable
from orchestrator.errors import AdminUnauthorized, ForeignHost, NotAdmin, PodiumError, Unauthorized

LOOPBACK_NAMES = ("localhost", "*.localhost", "127.0.0.1", "::1")
SHOWN_CHARS = 100


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._api_keys = _Keys(access.named_keys[: len(access.api_keys)])
        self._admin_keys = _Keys(access.named_keys[len(access.api_keys) :])
        self._names = (*LOOPBACK_NAMES, *access.allowed_hosts)
        self._origins = re.compile(access.origin_pattern or "(?!)")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            scope["key_name"] = None if PUBLIC in tags_of(scope) else self._admit(scope)
        except PodiumError as error:
            return await error_response(error, scope)(scope, receive, send)
        token = caller_variable.set(Caller(current_record.get().id, scope["key_name"] or ""))
        try:
            await self._app(scope, receive, send)
        finally:
            caller_variable.reset(token)

    def _admit(self, scope: Scope) -> str | None:
        """The name of the request's key, if it has one."""
        headers = Headers(scope=scope)
        if not self._api_keys:
            self._check_place(headers, external_origin(scope).host)
        given = _keys_in(headers)
        user, admin = self._api_keys.name_of(given), self._admin_keys.name_of(given)
        needs_admin = bool(self._admin_keys) and ADMIN in tags_of(scope)
        if (self._api_keys or needs_admin) and not (user or admin):
            flag = "--admin-keys" if needs_admin else "--api-keys"
            raise (AdminUnauthorized if needs_admin else Unauthorized)(
                f"{'This key is not known' if given else 'A key is needed'}. Send one of the "
                f"server's {flag} as `Authorization: Bearer KEY` or as `x-api-key: KEY`."
            )
        if needs_admin and not admin:
            raise NotAdmin("This key may only use models. Send one of the server's --admin-keys.")
        scope["state"][MAY_ADMINISTER] = bool(admin) or not self._admin_keys
        return user or admin

    def _check_place(self, headers: Headers, outside_host: str) -> None:
        # Both: a page may write X-Forwarded-Host, and its browser is as trusted as a local proxy.
        hosts = (headers.get("host", outside_host), outside_host)
        for host in hosts:
            # Nobody can point an address somewhere else.
            if not (self._is_allowed(host) or _is_address(_name_of(host))):
                raise _foreign("Host", host, "--allowed-hosts")
        origin = headers.get("origin")
        if origin is None or self._origins.fullmatch(origin):
            return
        host = origin.partition("://")[2]
        if not (host and (host in hosts or self._is_allowed(host))):
            raise _foreign("Origin", origin, "--allowed-hosts or --cors-allow-origins")

    def _is_allowed(self, host: str) -> bool:
        name = _name_of(host)
        return any(fnmatchcase(name, pattern) for pattern in self._names)


class _Keys:
    """Digests are compared, and all of them, so that timing shows no length, prefix or place."""

    def __init__(self, named_keys: Iterable[tuple[str, str]]) -> None:
        self._digests = [
            (_digest(key.encode(errors="surrogateescape")), name) for key, name in named_keys
        ]

    def __bool__(self) -> bool:
        return bool(self._digests)

    def name_of(self, given: list[bytes]) -> str | None:
        names = [
            name
            for one in map(_digest, given)
            for own, name in self._digests
            if hmac.compare_digest(one, own)
        ]
        return names[0] if names else None


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _keys_in(headers: Headers) -> list[bytes]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    keys = (token if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
    return [key.encode("latin-1").strip() for key in keys if key]


def _name_of(host: str) -> str:
    found = HOST.fullmatch(host)
    return found[1].strip("[]").removesuffix(".").lower() if found else ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _foreign(header: str, value: str, flags: str) -> ForeignHost:
    return ForeignHost(
        f"This server has no API key, so it refuses the {header} {value[:SHOWN_CHARS]!r}. "
        f"If that is yours, add it to {flags}, or set --api-keys."
    )
