"""Enforces --upload-limit, the size of a request's body."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.http.errors import error_response
from orchestrator.errors import TooLarge


class UploadLimitMiddleware:
    """Refuses a declared length before reading anything, and counts a body that declares none."""

    def __init__(self, app: ASGIApp, megabytes: int) -> None:
        self._app = app
        self._max_bytes = megabytes * 2**20
        self._message = f"The body is over {megabytes} MB. Send less, or raise --upload-limit."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if int(Headers(scope=scope).get("content-length", 0)) > self._max_bytes:
            await error_response(TooLarge(self._message), scope)(scope, receive, send)
            return
        num_bytes = 0

        async def receive_counted() -> Message:
            nonlocal num_bytes
            message = await receive()
            num_bytes += len(message.get("body", b""))
            if num_bytes > self._max_bytes:
                raise TooLarge(self._message)
            return message

        await self._app(scope, receive_counted, send)
