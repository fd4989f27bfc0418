"""The incremental detokenizer: whole characters, up to an end marker or a stop word."""

import codecs
from collections import deque
from collections.abc import Iterable

from orchestrator.notice import Notice, NoticeCode
from orchestrator.reply.message_end import MessageEndFilter
from orchestrator.reply.stops import StopFilter


class Detokenizer:
    """Control tokens take part in stop words, such as "<|im_start|>user", but are never shown.

    The same characters spelled by ordinary tokens are text, so they are told apart by position.
    """

    def __init__(self, stops: Iterable[str], skip_prefix: bytes, call_header: str = "") -> None:
        """`call_header` is the layout of a call that begins with what is otherwise a stop."""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        marker = call_header.partition("\n")[0]
        stops = list(stops)
        others = [stop for stop in stops if not marker or stop.strip() != marker]
        self._stops = StopFilter(others)
        self._message_end = MessageEndFilter(call_header) if others != stops else None
        self.skip_prefix = skip_prefix
        self.num_fed = self.num_released = 0  # in characters, hidden ones included
        self._hidden: deque[tuple[int, str]] = deque()  # position and text
        self._dropped: dict[str, None] = {}
        self._fragment = b""

    @property
    def stopped_by(self) -> str | None:
        if self._stops.matched is None and self._message_end:
            return self._message_end.matched
        return self._stops.matched

    @property
    def notices(self) -> list[Notice]:
        notices = []
        if self._dropped:
            notices.append(
                Notice(
                    NoticeCode.MARKER_DROPPED,
                    f"The model wrote {', '.join(self._dropped)} inside its reply, which was left "
                    "out. Check the template, or add the marker to stopwords.",
                )
            )
        if self._fragment:
            message = "The reply ended inside a character, which was left out."
            notices.append(Notice(NoticeCode.CHARACTER_CUT, message))
        return notices

    def feed(self, piece: bytes, *, hidden: bool = False) -> str:
        if self.skip_prefix.startswith(piece):  # a grammar may spell it with several tokens
            piece, self.skip_prefix = b"", self.skip_prefix.removeprefix(piece)
        else:
            piece, self.skip_prefix = piece.removeprefix(self.skip_prefix), b""
        text = self._decoder.decode(piece)
        self.num_fed += len(text)
        if hidden:
            marker = piece.decode(errors="replace")
            self._hidden.append((self.num_fed - len(marker), marker))
        if self._message_end:
            text = self._message_end.feed(text)
        return self._without_hidden(self._stops.feed(text))

    def finish(self) -> str:
        if self.stopped_by is None:
            self._fragment = self._decoder.getstate()[0]
        held = self._stops.feed(self._message_end.finish()) if self._message_end else ""
        return self._without_hidden(held + self._stops.finish())

    def _without_hidden(self, text: str) -> str:
        start, self.num_released = self.num_released, self.num_released + len(text)
        shown = []
        cursor = 0
        while self._hidden and self._hidden[0][0] < self.num_released:
            position, marker = self._hidden[0]
            self._dropped[marker] = None
            shown.append(text[cursor : max(0, position - start)])
            cursor = position + len(marker) - start
            if cursor > len(text):
                break  # the rest of the marker is still held
            self._hidden.popleft()
        return "".join(shown) + text[cursor:]
