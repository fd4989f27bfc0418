"""Limits the size of a request's headers, and how long a connection may keep the server waiting.

While the app is reading a body, `UploadLimitMiddleware` limits its time.
"""

import asyncio
import logging
from enum import Enum, auto
from typing import Any
from urllib.parse import unquote

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from orchestrator.api.http.errors import error_response
from orchestrator.api.middleware.crowding import IS_CROWDED, too_many_connections
from orchestrator.api.settings import HttpSettings
from orchestrator.cli.protocol.connections import ConnectionTable
from orchestrator.cli.send_timeout import SendTimeoutProtocol
from orchestrator.errors import HeadersTooLarge, PodiumError, RequestTimeout

log = logging.getLogger("podium")

# Closing with unread input resets the connection, and a client that is still sending would then
# never see its refusal.
LINGER_SECONDS = 2
MAX_PIPELINED = 64
MAX_UNWANTED_PIECES = 50_000  # of a body that has had its answer: tiny chunks are costly to parse
LINE_OVERHEAD = len(": \r\n")
SHOWN_PATH_BYTES = 200


class _Stage(Enum):
    """What the client is sending."""

    NOTHING = auto()
    HEAD = auto()
    BODY = auto()
    REFUSED = auto()  # whatever it is, it is thrown away


class GuardedProtocol(SendTimeoutProtocol):
    def __init__(self, *, settings: HttpSettings, table: ConnectionTable, **others: Any) -> None:
        super().__init__(send_seconds=settings.send_seconds, **others)
        self._settings = settings
        self._table = table
        self._stage = _Stage.HEAD
        self._deadline: asyncio.TimerHandle | None = None
        self._max_head_bytes = settings.limits.header_limit * 1024
        self._fruitless_bytes = 0  # since the parser last gave a whole head or a piece of a body
        self._has_progressed = False
        self._unwanted_pieces = 0
        self.url = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._table.admit(self)
        self._review()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._table.remove(self)
        self._clear_deadline()

    def data_received(self, data: bytes) -> None:
        if self._stage is _Stage.REFUSED:
            return
        if self._stage is _Stage.NOTHING:
            self._enter(_Stage.HEAD)  # even at blank lines, which start no message
        self._has_progressed = False
        super().data_received(data)
        # The parser holds an unfinished line back, and a chunked body has such lines too.
        self._fruitless_bytes = 0 if self._has_progressed else self._fruitless_bytes + len(data)
        if self._fruitless_bytes > self._max_head_bytes:
            self._refuse_size()
        self._review(anew=self._has_progressed)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if self._stage is _Stage.NOTHING:
            self._enter(_Stage.HEAD)

    def on_headers_complete(self) -> None:
        if self._stage is _Stage.REFUSED:
            return
        lines = (len(name) + len(value) + LINE_OVERHEAD for name, value in self.headers)
        if len(self.url) + sum(lines) > self._max_head_bytes:
            self._refuse_size()
            return
        if len(self.pipeline) >= MAX_PIPELINED:
            self.cycle.keep_alive = False  # which tells the client to send the others again
            self._enter(_Stage.REFUSED)
            return
        self._has_progressed, self._unwanted_pieces = True, 0
        self._enter(_Stage.BODY)
        self.scope["state"][IS_CROWDED] = self._table.is_crowded
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._stage is not _Stage.BODY:
            return
        self._has_progressed = True
        self._unwanted_pieces += self.cycle.response_complete
        if self._unwanted_pieces > MAX_UNWANTED_PIECES:
            self._enter(_Stage.REFUSED)
            self.transport.write_eof()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._stage is _Stage.BODY:
            self._has_progressed = True
            self._enter(_Stage.NOTHING)
            super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._review()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._review()

    def send_400_response(self, msg: str) -> None:
        if self._stage is not _Stage.REFUSED:
            super().send_400_response(msg)

    def turn_away(self) -> None:
        """Makes room for another connection. One that is between requests is owed no reason."""
        if self._stage is _Stage.HEAD or self._reads_body:
            self._write(too_many_connections())
        self.transport.close()

    @property
    def _owes_reply(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _reads_body(self) -> bool:
        """Whether all that the connection does is wait for the rest of a request's body."""
        is_first = self._owes_reply and not (self.pipeline or self.cycle.response_started)
        return self._stage is _Stage.BODY and is_first

    def _enter(self, stage: _Stage) -> None:
        self._stage = stage
        self._clear_deadline()

    def _review(self, *, anew: bool = False) -> None:
        if self.parser is None:
            return  # the connection is lost
        is_sending = self.transport.get_write_buffer_size() > 0
        if self.transport.is_closing() and not is_sending:
            self._table.remove(self)
        elif is_sending or (self._owes_reply and not self._reads_body):
            self._table.note_busy(self)
        else:
            self._table.note_waiting(self, anew=anew)
            if not (self._owes_reply or self._deadline):
                self._deadline = self.loop.call_later(self._patience(), self._give_up)

    def _patience(self) -> float:
        return {
            _Stage.NOTHING: self.timeout_keep_alive,
            _Stage.HEAD: self._settings.header_seconds,
            _Stage.BODY: self._settings.body_seconds,  # of a request that has had its answer
            _Stage.REFUSED: LINGER_SECONDS,
        }[self._stage]

    def _give_up(self) -> None:
        if self._stage is not _Stage.HEAD:
            self.transport.close()
            return
        message = (
            f"The request's headers took over {self._settings.header_seconds:g} s. Send them at "
            "once, or raise --header-timeout."
        )
        self._refuse(RequestTimeout(message))
        self._review()

    def _refuse_size(self) -> None:
        message = (
            f"The request's address and headers are over {self._settings.limits.header_limit} KB. "
            "Send less, or raise --header-limit."
        )
        self._refuse(HeadersTooLarge(message))

    def _refuse(self, error: PodiumError) -> None:
        if self._stage is _Stage.REFUSED or self.transport.is_closing():
            return
        was_in_body, is_free = self._stage is _Stage.BODY, self._reads_body or not self._owes_reply
        # Browsers and health probes open connections that they never use.
        level = logging.INFO if self.url else logging.DEBUG
        log.log(level, "%s was refused: %s", self.client[0] if self.client else "A client", error)
        if is_free and (self._owes_reply or not was_in_body):
            self._write(error)
        self._enter(_Stage.REFUSED)
        if was_in_body:
            self.transport.close()  # which tells the app that the body will never end
        elif is_free:
            self.transport.write_eof()
        else:
            self.cycle.keep_alive = False  # the requests before it still get their replies

    def _write(self, error: PodiumError) -> None:
        path = unquote(self.url[:SHOWN_PATH_BYTES])
        response = error_response(error, {"path": path})
        headers = {b"connection": b"close", **dict(response.raw_headers)}
        lines = b"".join(b"%b: %b\r\n" % header for header in headers.items())
        self.transport.write(STATUS_LINE[response.status_code] + lines + b"\r\n" + response.body)

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = None
