"""HTTP under a trust policy, which is applied at every hop."""

import functools
import json
import logging
import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx

from gallery.cancellation import Cancelled, current_cancellation
from gallery.errors import GalleryError, NotFound, UntrustedSource
from gallery.transfer.retries import (
    BUSY,
    IMPATIENT_WAIT_SECONDS,
    MAX_WAIT_SECONDS,
    RetryBudget,
    retry_after,
)
from gallery.transfer.trust import TrustPolicy, require_public
from gallery.uris import hub_endpoint, without_password

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60
IMPATIENT_TIMEOUT_SECONDS = 10
MAX_TOKEN_BYTES = 100_000

_HUB_ADVICE = {
    401: "Check the name. If the model is private or gated, set HF_TOKEN to a valid token.",
    403: "Check that HF_TOKEN may read the repository, and that no proxy or mirror blocks it.",
    404: "Check the name, and HF_ENDPOINT if it is set: a mirror may lack the model.",
}
_GATED_ADVICE = "Accept the model's terms on its page, and set HF_TOKEN to that account's token."
_REGISTRY_BLOB = re.compile(r"/v2/.+/blobs/sha256:\w+$")

tls_context = functools.cache(httpx.create_ssl_context)


class HttpClient:
    """One client for one level of trust, so that no connection is reused at a lower one."""

    def __init__(self, trust: TrustPolicy, *, is_patient: bool = True) -> None:
        self.trust = trust
        self._max_wait_seconds = MAX_WAIT_SECONDS if is_patient else IMPATIENT_WAIT_SECONDS
        self._sockets: list[socket.socket] = []
        self._sending: Future[httpx.Response] | None = None
        self._client = httpx.Client(
            verify=tls_context(),
            follow_redirects=True,
            timeout=TIMEOUT_SECONDS if is_patient else IMPATIENT_TIMEOUT_SECONDS,
            event_hooks={"request": [self._guard]},
        )

    def __enter__(self) -> "HttpClient":
        return self

    def __exit__(self, *_: object) -> None:
        if self._sending:  # a cancel may have left it running, and its socket is still in use
            self._sending.add_done_callback(lambda _: self._client.close())
        else:
            self._client.close()

    @contextmanager
    def open(self, url: str, headers: dict[str, str] | None = None) -> Iterator[httpx.Response]:
        """The response, with its body unread. Raises httpx's errors."""
        headers = dict(headers or {})
        if _is_hub(httpx.URL(url)) and (token := _hub_token()):
            # httpx drops this header when a redirect leads to another origin.
            headers["Authorization"] = f"Bearer {token}"
        with self._get(url, headers) as response:
            if not (challenge := _registry_challenge(response)):
                yield response.raise_for_status()
                return
        headers["Authorization"] = f"Bearer {self._anonymous_token(challenge)}"
        with self._get(url, headers) as response:
            yield response.raise_for_status()

    @contextmanager
    def _get(self, url: str | httpx.URL, headers: dict[str, str]) -> Iterator[httpx.Response]:
        """Waits for a busy host. A cancel ends any wait, also one for the body."""
        cancellation, budget = current_cancellation(), RetryBudget(self._max_wait_seconds)
        while True:
            request = self._client.build_request("GET", url, headers=headers)
            with cancellation.interrupting(self._hang_up):
                # Until a host is looked up and connected, there is no socket to hang up.
                send = functools.partial(self._client.send, request, stream=True)
                self._sending = cancellation.start(send)
                with closing(cancellation.wait_for(self._sending)) as response:
                    if (seconds := budget.next_wait(response)) is None:
                        yield response
                        return
            reason = f"{response.url.host} answered {response.status_code}"
            log.warning(f"{reason}. Trying again in {seconds:.0f} s.")
            cancellation.pause(seconds, f"waiting {seconds:.0f} s, as {reason}")

    def _hang_up(self) -> None:
        """Unlike closing a socket, this wakes the thread that reads it."""
        for connection in self._sockets:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below any TLS

    def _anonymous_token(self, challenge: dict[str, str]) -> str:
        """An OCI registry wants one even for a public image. No credentials are sent for it."""
        asked = {name: value for name, value in challenge.items() if name != "realm"}
        url = httpx.URL(challenge["realm"]).copy_merge_params(asked)
        with self._get(url, {}) as response:
            content = next(response.raise_for_status().iter_bytes(MAX_TOKEN_BYTES), b"")
        try:
            answer = json.loads(content)
            return str(answer.get("token") or answer["access_token"])
        except (ValueError, KeyError, AttributeError, RecursionError):
            raise GalleryError(f"{url.host} gave no token for its registry. Try again.") from None

    def _guard(self, request: httpx.Request) -> None:
        check_socket = check_url(request.url, self.trust)

        def trace(event: str, details: dict[str, Any]) -> None:
            try:
                check_socket(event, details)
                if event.endswith(("connect_tcp.complete", "start_tls.complete")):
                    made = details["return_value"].get_extra_info("socket")
                    self._sockets = [made, *(one for one in self._sockets if one.fileno() >= 0)]
                    current_cancellation().check()
            except (UntrustedSource, Cancelled):
                details["return_value"].close()
                raise

        request.extensions = {**request.extensions, "trace": trace}


def _registry_challenge(response: httpx.Response) -> dict[str, str] | None:
    scheme, _, rest = response.headers.get("WWW-Authenticate", "").partition(" ")
    fields = dict(re.findall(r'(realm|service|scope)="([^"]*)"', rest))
    is_registry = "/v2/" in response.url.path and scheme.lower() == "bearer" and "realm" in fields
    return fields if is_registry and response.status_code == httpx.codes.UNAUTHORIZED else None


def check_url(url: httpx.URL, trust: TrustPolicy) -> Callable[[str, dict[str, Any]], None]:
    """Raises UntrustedSource. So does what it returns, which must get httpcore's trace events."""
    if url.scheme not in ("http", "https"):
        raise UntrustedSource(f"A download was redirected to a {url.scheme}: URL, and was refused.")
    host = url.raw_host.decode()
    if _is_hub(url) or trust.allows_host(host, _port(url)):
        return lambda event, details: None
    for address in look_up(host):
        require_public(host, address)
    is_direct = False

    # A name can resolve differently the second time, so the socket has the last word.
    def check_socket(event: str, details: dict[str, Any]) -> None:
        nonlocal is_direct
        if event.endswith("connect_tcp.started"):
            is_direct = details["host"] == host  # otherwise it is the operator's proxy
        elif event.endswith("connect_tcp.complete") and is_direct:
            require_public(host, details["return_value"].get_extra_info("server_addr")[0])

    return check_socket


def look_up(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except OSError as error:
        raise httpx.ConnectError(str(error)) from error


def _port(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _hub_token() -> str | None:
    from huggingface_hub import get_token

    try:
        return get_token()
    except OSError as error:  # a home that is closed to a service's user
        log.debug("Hugging Face's token cannot be read: %s", error)
        return None


def _is_hub(url: httpx.URL) -> bool:
    hub = httpx.URL(hub_endpoint())
    return (url.scheme, url.host, _port(url)) == (hub.scheme, hub.host, _port(hub))


def _advice(url: str, refusal: httpx.Response) -> str:
    if refusal.status_code == httpx.codes.PRECONDITION_FAILED:
        return "Ollama's registry keeps such a model for its newest release. Take it from the hub."
    if refusal.status_code in BUSY and (seconds := retry_after(refusal)):
        return f"It asks for a wait of {seconds:,.0f} s. Try again later: a download will resume."
    if refusal.status_code not in _HUB_ADVICE:
        return "Try again later: a download will resume."
    if refusal.status_code == httpx.codes.NOT_FOUND and _REGISTRY_BLOB.search(url):
        return "The registry lacks a layer that its manifest lists. Try later, or take another tag."
    if not _is_hub(httpx.URL(url)):
        return "Check the address, and who may read it."
    is_gated = refusal.headers.get("x-error-code") == "GatedRepo"
    return _GATED_ADVICE if is_gated else _HUB_ADVICE[refusal.status_code]


@contextmanager
def explaining_http_errors(url: str) -> Iterator[None]:
    shown = without_password(url)
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        way_out = _advice(url, error.response)
        kind = NotFound if status == httpx.codes.NOT_FOUND else GalleryError
        raise kind(
            f"{shown} answered {status} {error.response.reason_phrase}. {way_out}"
        ) from error
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        is_from_hub = url.startswith(f"{hub_endpoint()}/")  # it may be too malformed to parse
        settings = "and HF_ENDPOINT if they are" if is_from_hub else "if it is"
        raise GalleryError(
            f"Cannot fetch {shown} ({str(error) or type(error).__name__}). Check the network, "
            f"and HTTPS_PROXY {settings} set. A download will resume."
        ) from error
