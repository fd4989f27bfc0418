"""Responses that do their work while they are sent, and stop it when the client leaves."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestrator.api.http.encoding import json_bytes
from orchestrator.api.http.errors import error_format_of, error_info, error_response
from orchestrator.api.http.request_record import note_failure

KEEP_ALIVE = b": keep-alive\n\n"
JSON_LINES = "application/x-ndjson"
STREAM_HEADERS = [
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx would otherwise hold the events back
]


def server_sent(data: object, event: str = "") -> bytes:
    name = f"event: {event}\n".encode() if event else b""
    return name + b"data: " + json_bytes(data) + b"\n\n"


def json_line(data: object) -> bytes:
    return json_bytes(data) + b"\n"


class CancellableResponse(Response):
    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.create_task(self.respond(scope, receive, send))
        leaving = asyncio.create_task(_client_leaves(receive))
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()


async def _client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class DeferredResponse(CancellableResponse):
    """Any response, whose making stops if the client leaves."""

    def __init__(self, make: Callable[[], Awaitable[Response]]) -> None:
        super().__init__()
        self._make = make

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._make()
        except Exception as error:
            note_failure(error)
            response = error_response(error, scope)
        await response(scope, receive, send)


class WholeResponse(DeferredResponse):
    def __init__(self, make_body: Callable[[], Awaitable[Any]]) -> None:
        async def as_json() -> Response:
            return Response(json_bytes(await make_body()), media_type="application/json")

        super().__init__(as_json)


class StreamResponse(CancellableResponse):
    """It opens with the first chunk or keep-alive. Until then, an error is an HTTP status."""

    content_type = "text/event-stream; charset=utf-8"

    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        keep_alive_seconds: float,
        ping: Callable[[], bytes] = lambda: KEEP_ALIVE,
    ) -> None:
        """`ping` gives a keep-alive. The default is a comment, which SSE parsers hide."""
        super().__init__()
        self._ping = ping
        self._writing = asyncio.Lock()  # pings may be numbered, so they must keep their place
        self._chunks = chunks
        self._keep_alive_seconds = keep_alive_seconds
        self._opened = False
        self._last_write = 0.0

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._last_write = asyncio.get_running_loop().time()
        keeping_alive = asyncio.create_task(self._keep_alive(send))
        try:
            async with aclosing(self._chunks):
                async for chunk in self._chunks:
                    await self._write(send, chunk)
            last = b""
        except Exception as error:
            if not self._opened:
                keeping_alive.cancel()
                await error_response(error, scope)(scope, receive, send)
                return
            shape = error_format_of(scope)
            last = self.framed(shape.body(error_info(error)), shape.event)
        finally:
            keeping_alive.cancel()
        await self._write(send, last, more=False)

    def framed(self, data: object, event: str) -> bytes:
        return server_sent(data, event)

    async def _keep_alive(self, send: Send) -> None:
        while self._keep_alive_seconds:
            quiet = asyncio.get_running_loop().time() - self._last_write
            if quiet >= self._keep_alive_seconds:
                await self._write(send, self._ping())
            else:
                await asyncio.sleep(self._keep_alive_seconds - quiet)

    async def _write(self, send: Send, chunk: bytes, *, more: bool = True) -> None:
        self._last_write = asyncio.get_running_loop().time()
        async with self._writing:
            if not self._opened:
                self._opened = True
                headers = [(b"content-type", self.content_type.encode()), *STREAM_HEADERS]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": chunk, "more_body": more})


class JsonLinesResponse(StreamResponse):
    """Each line is one object. So it needs a `ping` of its own."""

    content_type = JSON_LINES

    def framed(self, data: object, event: str) -> bytes:
        return json_line(data)
