"""Parts an answer into content and tool calls, as it streams."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import ClassVar

from orchestrator.conversation import Tool
from orchestrator.formats.call_reader import CallArguments, CallOpened, Part
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.misplaced_calls import LenientCallReader
from orchestrator.formats.scanner import Scanner
from orchestrator.notice import Notice, NoticeCode


class CallParser:
    """The stage of a reply that takes the calls out of the answer. This one finds none."""

    # Whether it reads the answer before the request's stops and the YAML's edits, or after them.
    precedes_stops: ClassVar[bool] = False
    in_call = False
    unfinished = False  # the text ended inside a call
    turn_ended = False  # set before `finish` if the model itself ended the reply
    num_held = 0  # characters, if it precedes the stops
    notices: Sequence[Notice] = ()

    def feed(self, text: str) -> list[Part]:
        return [text]

    def finish(self) -> list[Part]:
        return []


class ToolCallParser(CallParser):
    """Streams the calls of one `CallSyntax`."""

    def __init__(self, format: ChatFormat, tools: Iterable[Tool], *, parallel: bool = True) -> None:
        self._num_allowed = math.inf if parallel else 1
        self._num_opened = 0
        self._scanner = Scanner()
        self._reader = LenientCallReader(format.calls, tools, self._scanner)
        self._reading = self._reader.read()
        self.notices = self._reader.notices

    @property
    def num_calls(self) -> int:
        return self._reader.num_calls

    def feed(self, text: str) -> list[Part]:
        self._scanner.feed(text)
        next(self._reading, None)
        self.in_call, self.unfinished = self._reader.in_call, self._reader.unfinished
        parts = _joined([part for part in self._reader.parts if self._is_allowed(part)])
        self._reader.parts.clear()
        return parts

    def finish(self) -> list[Part]:
        self._scanner.ended, self._scanner.turn_ended = True, self.turn_ended
        parts = self.feed("")
        if self.num_calls > self._num_allowed:
            self._reader.notices.append(calls_dropped(self.num_calls))
        return parts

    def _is_allowed(self, part: Part) -> bool:
        """A grammar cannot count the calls that had to be repaired."""
        self._num_opened += isinstance(part, CallOpened)
        return isinstance(part, str) or self._num_opened <= self._num_allowed


def calls_dropped(num_calls: int) -> Notice:
    message = f"The model made {num_calls} calls, but the request allows only the first."
    return Notice(NoticeCode.CALLS_DROPPED, message)


def _joined(parts: list[Part]) -> list[Part]:
    joined: list[Part] = []
    for kind, run in groupby(parts, type):
        if kind is CallArguments:
            texts = (part.text for part in run if isinstance(part, CallArguments))
            joined.append(CallArguments("".join(texts)))
        else:
            joined += run
    return joined
