"""Works out each request's `ExternalOrigin` from the flags and the X-Forwarded headers."""

import logging
import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from orchestrator.api.http.origin import ExternalOrigin
from orchestrator.api.settings import HOST, PREFIX, Proxy

log = logging.getLogger("podium.api")


class ForwardedHeadersMiddleware:
    """Reads the X-Forwarded headers of a trusted proxy. uvicorn's part does For and Proto."""

    def __init__(self, app: ASGIApp, proxy: Proxy) -> None:
        self._app = ProxyHeadersMiddleware(app, list(proxy.trusted))  # type: ignore[arg-type]
        self._root_path = proxy.root_path
        base = urlsplit(proxy.external_base_url)
        prefix = base.path or proxy.root_path
        self._fixed = ExternalOrigin(base.netloc, prefix, base.scheme) if base.netloc else None
        self._warned = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["state"]["external_origin"] = self._fixed or self._read(scope)
        await self._app(scope, receive, send)  # type: ignore[arg-type]

    def _read(self, scope: Scope) -> ExternalOrigin:
        headers = Headers(scope=scope)
        host = _first(headers, "host", HOST) or _own_host(*scope["server"])
        peer = scope["client"][0] if scope["client"] else None
        if peer in self._app.trusted_hosts:
            prefix = _first(headers, "x-forwarded-prefix", PREFIX) or self._root_path
            return ExternalOrigin(
                _first(headers, "x-forwarded-host", HOST) or host, prefix.rstrip("/")
            )
        if not self._warned and any(name.startswith("x-forwarded-") for name in headers):
            self._warned = True
            log.warning(
                "The X-Forwarded headers from %s are ignored. If that is your proxy, add it to "
                "--trusted-proxies. This is said only once.",
                peer,
            )
        return ExternalOrigin(host, self._root_path)


def _first(headers: Headers, name: str, form: re.Pattern[str]) -> str:
    """Of a chain of proxies, the outermost comes first. What is malformed never reaches a link."""
    value = headers.get(name, "").partition(",")[0].strip()
    return value if form.fullmatch(value) else ""


def _own_host(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
