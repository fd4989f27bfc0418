"""Enforces --upload-limit and --body-timeout, the size and the pace of a request's body."""

import asyncio
import math
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.http.errors import error_response
from orchestrator.api.settings import HttpSettings
from orchestrator.errors import RequestTimeout, TooLarge

LEAST_BYTES_PER_SECOND = 500
MEDIA_PATHS = frozenset(
    {"/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"}
    | {"/v1/explain", "/api/chat", "/api/generate"}
)
BLOBS = "/api/blobs/"  # a model's files, which go to the disk as they come, and need an admin


class UploadLimitMiddleware:
    """Refuses a declared length before reading anything, and counts a body that declares none."""

    def __init__(
        self,
        app: ASGIApp,
        megabytes: int,
        seconds: float = HttpSettings.body_seconds,
        media_megabytes: int = 0,
    ) -> None:
        """`read_json` sees to it that only media use `media_megabytes`."""
        self._app = app
        self._seconds = seconds
        self._megabytes = megabytes
        self._media_megabytes = media_megabytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        extra = self._media_megabytes if scope["path"] in MEDIA_PATHS else 0
        megabytes, flags = self._megabytes + extra, " or --media-limit" if extra else ""
        refusal = f"The body is over {megabytes} MB. Send less, or raise --upload-limit{flags}."
        most_bytes = math.inf if scope["path"].startswith(BLOBS) else megabytes * 2**20
        if int(Headers(scope=scope).get("content-length", 0)) > most_bytes:
            await error_response(TooLarge(refusal), scope)(scope, receive, send)
            return
        num_bytes, pace = 0, _Pace(receive, self._seconds)

        async def receive_counted() -> Message:
            nonlocal num_bytes
            message = await pace.receive()
            num_bytes += len(message.get("body", b""))
            if num_bytes > most_bytes:
                raise TooLarge(refusal)
            return message

        await self._app(scope, receive_counted, send)


class _Pace:
    """Waiting uses up a client's time, and each byte buys some back. So a steady upload goes on."""

    def __init__(self, receive: Receive, seconds: float) -> None:
        self._receive = receive
        self._seconds = self._seconds_left = seconds
        self._has_body = False

    async def receive(self) -> Message:
        if self._has_body:
            return await self._receive()  # it only waits for the client to leave
        started = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                message = await self._receive()
        except TimeoutError:
            raise RequestTimeout(
                f"The body stalled for {self._seconds:g} s, or came at less than "
                f"{LEAST_BYTES_PER_SECOND} bytes a second. Send it again, or raise --body-timeout."
            ) from None
        bought = len(message.get("body", b"")) / LEAST_BYTES_PER_SECOND
        spent = time.monotonic() - started
        self._seconds_left = min(self._seconds, self._seconds_left - spent + bought)
        self._has_body = not message.get("more_body")
        return message
