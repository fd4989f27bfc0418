"""A command's way to a model: through the running server, or else one of the command's own."""

import json
import logging
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator.api.settings import HttpSettings, Limits
from orchestrator.cli.flags.common import Address, BaseUrl
from orchestrator.cli.flags.units import listed
from orchestrator.cli.installing import catalog_with
from orchestrator.cli.output import fail, start_logging

PROBE_SECONDS = 3
GET_SECONDS = 30


class RequestFailed(Exception):
    """Its message is the server's, or says why there was none."""


class AccessDenied(RequestFailed):
    """A server is there, and it refuses this client."""


class Unreachable(RequestFailed):
    """No server answered."""


class Connection:
    def __init__(self, address: Address | BaseUrl, model: str = "", api_key: str = "") -> None:
        """`api_key` may be a list, as the server's own variable is."""
        self.address = address
        self.model = model
        self.key = next(iter(listed([api_key])), "")

    def find(self, model: str | None) -> str | None:
        """Its id there, or the first model's. None also if no model server listens there."""
        path = f"/v1/models/{quote(model, errors='replace')}" if model else "/v1/models"
        try:
            reply = self.get(path, PROBE_SECONDS)
            return str((reply if model else reply["data"][0])["id"])
        except AccessDenied:
            raise
        except (RequestFailed, LookupError, TypeError):
            return None

    def get(self, path: str, timeout: float = GET_SECONDS) -> Any:
        try:
            return json.loads(b"".join(self._send("GET", path, None, timeout)))
        except ValueError:
            raise RequestFailed(f"What listens at {self.address.url} is not Podium.") from None

    def post(self, path: str, body: dict[str, Any]) -> Any:
        return json.loads(b"".join(self._send("POST", path, body | {"model": self.model})))

    def stream(self, path: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        pending = b""
        for received in self._send("POST", path, body | {"model": self.model, "stream": True}):
            *lines, pending = (pending + received).split(b"\n")
            for line in lines:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line.removeprefix(b"data: "))
                    if "error" in chunk:
                        raise RequestFailed(chunk["error"]["message"])
                    yield chunk

    def _send(
        self, method: str, path: str, body: object, timeout: float | None = None
    ) -> Iterator[bytes]:
        import httpx

        url = self.address.url + path
        if not self.key.isprintable():  # the library's own error would quote the key
            raise AccessDenied("The API key has a character that cannot be sent. Check --api-key.")
        headers = {b"authorization": f"Bearer {self.key}".encode()} if self.key else {}
        # The system's certificates, which may include those of a private proxy.
        verify = ssl.create_default_context() if url.startswith("https:") else True
        try:
            with (
                httpx.Client(timeout=timeout, verify=verify, trust_env=False) as client,
                client.stream(method, url, json=body, headers=headers) as response,
            ):
                if response.is_error:
                    raise self._refusal(response.read(), response.status_code)
                yield from response.iter_bytes()
        except UnicodeEncodeError:
            raise RequestFailed("The text is not valid UTF-8. Convert it first.") from None
        except httpx.HTTPError as error:
            raise Unreachable(f"The connection to {self.address.url} failed: {error}") from error

    def _refusal(self, body: bytes, status: int) -> RequestFailed:
        if status == HTTPStatus.UNAUTHORIZED:
            fault = "does not accept this API key" if self.key else "needs an API key"
            return AccessDenied(
                f"The server at {self.address.url} {fault}. "
                "Give one of its keys with --api-key or PODIUM_API_KEY."
            )
        try:
            error = json.loads(body)["error"]
            kind = AccessDenied if error.get("code") == "foreign_host" else RequestFailed
            return kind(str(error["message"]))
        except (ValueError, KeyError, TypeError, AttributeError):
            return RequestFailed(f"The server answered with status {status}.")


@contextmanager
def connect(
    model: str | None, address: Address, folder: Path, api_key: str = ""
) -> Iterator[Connection]:
    """With no model named, it takes the first."""
    try:
        served = Connection(address, api_key=api_key).find(model)
    except AccessDenied as error:
        fail(error)
    if served:
        yield Connection(address, served, api_key)
    else:
        start_logging(logging.CRITICAL)  # whatever goes wrong is also in the reply
        with _own_server(model, folder) as connection:
            yield connection


@contextmanager
def _own_server(model: str | None, folder: Path) -> Iterator[Connection]:
    from gallery.sources.index import STARTER
    from orchestrator.cli.serving import listen, make_server
    from orchestrator.pool.worker.load_options import LoadDefaults
    from orchestrator.service.text.media_input.settings import MediaSettings

    catalog, names = catalog_with([model] if model else [], folder)
    names = names or [found.name for found in catalog.models()]
    if not names:
        fail(f"{folder} has no models. Name one to install, such as {STARTER}.")
    limits = Limits(media_allowance=MediaSettings().base64_megabytes)
    server = make_server(catalog, LoadDefaults(), HttpSettings(keep_alive_seconds=0, limits=limits))
    listener = listen(Address("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield Connection(Address(*listener.getsockname()), names[0])
    finally:
        server.should_exit = True
        thread.join()
