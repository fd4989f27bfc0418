"""Drops a client that has stopped reading. Only the connection can: ASGI cannot see its buffer."""

import asyncio
import logging
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

log = logging.getLogger("podium")


class SendTimeoutProtocol(HttpToolsProtocol):
    def __init__(self, *, send_seconds: float, **uvicorns_own: Any) -> None:
        super().__init__(**uvicorns_own)
        self._send_seconds = send_seconds
        self._next_check: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Writing pauses at the first byte that the kernel will not take, so none waits unwatched.
        transport.set_write_buffer_limits(0)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_later()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stop_checking()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_checking()

    def _check_later(self) -> None:
        num_unsent = self.transport.get_write_buffer_size()
        self._next_check = self.loop.call_later(self._send_seconds, self._check, num_unsent)

    def _check(self, num_unsent_before: int) -> None:
        if self.transport.get_write_buffer_size() < num_unsent_before:
            self._check_later()
            return
        log.warning(
            "A client read nothing for %g s (--send-timeout), and was dropped.", self._send_seconds
        )
        self.transport.abort()

    def _stop_checking(self) -> None:
        if self._next_check:
            self._next_check.cancel()
