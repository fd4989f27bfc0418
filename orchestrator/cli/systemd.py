"""Tells systemd how a service is doing, by the protocol of sd_notify(3)."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("podium")

SEND_SECONDS = 1
PINGS_PER_WATCHDOG_PERIOD = 4


class Notifier:
    """It says nothing until `attach` has found a socket."""

    def __init__(self) -> None:
        self._address = ""
        self._watchdog_seconds = 0.0
        self._has_warned = False

    def attach(self) -> None:
        """Takes the variables out of the environment, so that no child speaks for the service."""
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        period = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid()))
        if period.isdecimal() and watched == str(os.getpid()):
            self._watchdog_seconds = int(period) / 1e6

    def status(self, text: str) -> None:
        """The line that `systemctl status` shows."""
        self._send(STATUS=text)

    def ready(self, status: str) -> None:
        self._send(READY=1, STATUS=status)

    def stopping(self, within_seconds: float = 0) -> None:
        """systemd waits that long, even if the unit's own limit is shorter."""
        more = {"EXTEND_TIMEOUT_USEC": int(within_seconds * 1e6)} if within_seconds else {}
        self._send(STOPPING=1, STATUS="Stopping", **more)

    @contextmanager
    def feeding_watchdog(self) -> Iterator[None]:
        """From the running event loop, so that the pings stop if it hangs."""
        import asyncio  # slow to import, and most commands need none

        pinging = asyncio.create_task(self._ping())
        try:
            yield
        finally:
            pinging.cancel()

    async def _ping(self) -> None:
        import asyncio

        while self._watchdog_seconds:
            self._send(WATCHDOG=1)
            await asyncio.sleep(self._watchdog_seconds / PINGS_PER_WATCHDOG_PERIOD)

    def _send(self, **fields: object) -> None:
        if not (address := self._address):
            return
        # A line break in a model's name would start a field of its own.
        lines = (f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(SEND_SECONDS)
                sender.connect(f"\0{address[1:]}" if address.startswith("@") else address)
                sender.send("\n".join(lines).encode(errors="replace"))
        except OSError as error:
            if not self._has_warned:
                log.warning("systemd cannot be notified at NOTIFY_SOCKET, %s: %s", address, error)
            self._has_warned = True


notifier = Notifier()


def logs_to_journal() -> bool:
    """The variable is inherited, so it counts only if it names our own standard error."""
    if not (stream := os.environ.get("JOURNAL_STREAM")) or sys.stderr is None:
        return False
    stderr = os.fstat(2)
    return stream == f"{stderr.st_dev}:{stderr.st_ino}"


def journal_priority(level: int) -> int:
    """The syslog priority of a logging level."""
    priorities = {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
    return next((priority for least, priority in priorities.items() if level >= least), 7)
