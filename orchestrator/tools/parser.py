"""Parts an answer into content and tool calls, as it streams."""

from collections.abc import Iterable
from itertools import groupby

from orchestrator.conversation import Tool
from orchestrator.formats.call_reader import CallArguments, CallOpened, CallReader, Part
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.scanner import Scanner
from orchestrator.notice import Notice

__all__ = ["CallArguments", "CallOpened", "ToolCallParser"]


class ToolCallParser:
    def __init__(self, format: ChatFormat, tools: Iterable[Tool]) -> None:
        self._scanner = Scanner()
        self._reader = CallReader(format.calls, tools, self._scanner)
        self._reading = self._reader.read()

    @property
    def num_calls(self) -> int:
        return self._reader.num_calls

    @property
    def in_call(self) -> bool:
        return self._reader.in_call

    @property
    def unfinished(self) -> bool:
        """Whether the text ended inside a call."""
        return self._reader.unfinished

    @property
    def notices(self) -> list[Notice]:
        return self._reader.notices

    def feed(self, text: str) -> list[Part]:
        self._scanner.feed(text)
        next(self._reading, None)
        parts = _joined(self._reader.parts)
        self._reader.parts.clear()
        return parts

    def finish(self) -> list[Part]:
        self._scanner.ended = True
        return self.feed("")


def _joined(parts: list[Part]) -> list[Part]:
    joined: list[Part] = []
    for kind, run in groupby(parts, type):
        if kind is CallArguments:
            texts = (part.text for part in run if isinstance(part, CallArguments))
            joined.append(CallArguments("".join(texts)))
        else:
            joined += run
    return joined
