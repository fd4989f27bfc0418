"""Ends a text at the end of a message, unless the next message is a call."""

from orchestrator.formats.scanner import Reading, Scanner
from orchestrator.formats.syntax import words


class MessageEndFilter:
    """`layout` is the marker that closes a message, and then the header of a call's message."""

    def __init__(self, layout: str) -> None:
        self.matched: str | None = None
        self._passed: list[str] = []
        self._scanner = Scanner()
        self._reading = self._read(layout)

    def feed(self, text: str) -> str:
        self._scanner.feed(text)
        next(self._reading, None)
        passed = "".join(self._passed)
        self._passed.clear()
        return passed

    def finish(self) -> str:
        self._scanner.ended = True
        return self.feed("")

    def _read(self, layout: str) -> Reading[None]:
        scanner, marker = self._scanner, words(layout)[0]
        while (yield from scanner.stream_until((marker,), self._passed.append)):
            scanner.start_recording()
            if not (yield from scanner.accept_layout(layout)):
                # A limit that falls inside the header has cut a call, and ended no turn.
                self.matched = None if scanner.ended else marker
                return
            self._passed.append(scanner.stop_recording())
