"""A scanner of streamed text, with which a parser can be written as straight-line code.

A parser is a generator that yields whenever it cannot go on without more text. Since it only ever
waits, and never guesses, its result cannot depend on where the chunks were cut.
"""

import re
from collections.abc import Callable, Generator, Iterable
from functools import lru_cache
from typing import Self, TypeVar

from orchestrator.formats.syntax import words

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], object]

SPACE = re.compile(r"\s*")


class Scanner:
    """Outside `ahead` it looks no further than one marker, so a character is copied O(1) times."""

    def __init__(self) -> None:
        self.ended = False
        self.turn_ended = False  # the model itself ended the text, and no limit cut it
        self.num_read = 0
        self._num_ahead = 0
        self._text = ""
        self._position = 0
        self._recording: list[str] | None = None
        self._looked_at: list[str] | None = None

    @classmethod
    def over(cls, whole_text: str) -> Self:
        scanner = cls()
        scanner.feed(whole_text)
        scanner.ended = True
        return scanner

    @property
    def num_unread(self) -> int:
        return len(self._text) - self._position

    @property
    def num_held(self) -> int:
        """What is unread, or has only been looked at."""
        return self.num_unread + self._num_ahead

    def feed(self, text: str) -> None:
        self._text, self._position = self._text[self._position :] + text, 0

    def start_recording(self) -> None:
        self._recording = []

    def stop_recording(self) -> str:
        """All that was read since the recording began."""
        recording, self._recording = self._recording, None
        return "".join(recording or ())

    def take(self, num_chars: int) -> str:
        text = self._text[self._position : self._position + num_chars]
        self._position += len(text)
        self.num_read += len(text)
        for record in (self._recording, self._looked_at):
            if record is not None:
                record.append(text)
        self._num_ahead += 0 if self._looked_at is None else len(text)
        return text

    def unread(self, text: str) -> None:
        """Puts back what was just read."""
        if self._text.endswith(text, 0, self._position):
            self._position -= len(text)
        else:
            self._text, self._position = text + self._text[self._position :], 0
        self.num_read -= len(text)
        for record in (self._recording, self._looked_at):
            excess = len(text)
            while record and excess > 0:
                last = record.pop()
                excess -= len(last)
                record += [last[:-excess]] if excess < 0 else []
        self._num_ahead -= 0 if self._looked_at is None else len(text)

    def ahead(self, reading: Reading[T]) -> Reading[T]:
        """The result of a reading, whose text is then unread again."""
        outer = self._recording, self._looked_at, self._num_ahead
        looked_at: list[str] = []
        self._recording, self._looked_at = None, looked_at
        result = yield from reading
        self.unread("".join(looked_at))
        self._recording, self._looked_at, self._num_ahead = outer
        return result

    def peek(self, offset: int = 0) -> Reading[str]:
        """A character ahead, or "" past the end."""
        while self.num_unread <= offset and not self.ended:
            yield
        return self._text[self._position + offset : self._position + offset + 1]

    def sees(self, word: str) -> Reading[bool]:
        while not self.ended and self._has_only_start_of(word):
            yield
        return self._text.startswith(word, self._position)

    def accept(self, word: str) -> Reading[bool]:
        if found := (yield from self.sees(word)):
            self.take(len(word))
        return found

    @property
    def looked_at(self) -> str:
        """What the innermost `ahead` has read so far."""
        return "".join(self._looked_at or ())

    def accept_layout(self, layout: str) -> Reading[bool]:
        """Reads as much of it as is there, and says whether that was all."""
        for word in words(layout):
            yield from self.space()
            if not (yield from self.accept(word)):
                yield from self.skip_cut_off(word)
                return False
        return True

    def skip_cut_off(self, word: str) -> Reading[None]:
        """Reads to the end, if the text ends inside `word`."""
        if not (yield from self.sees(word)) and self._has_only_start_of(word):
            self.take(self.num_unread)

    def space(self) -> Reading[str]:
        return self.run(SPACE)

    def run(self, chars: re.Pattern[str]) -> Reading[str]:
        parts: list[str] = []
        yield from self.stream_run(chars, parts.append)
        return "".join(parts)

    def stream_run(self, chars: re.Pattern[str], sink: Sink) -> Reading[None]:
        """`chars` is a repeated character class."""
        while True:
            if (found := chars.match(self._text, self._position)) and found[0]:
                sink(self.take(len(found[0])))
            if self.num_unread or self.ended:
                return
            yield

    def stream_until(self, markers: tuple[str, ...], sink: Sink) -> Reading[str]:
        """Stops before the first marker and returns it, or "" at the end of the text."""
        while True:
            found = _pattern(markers, not self.ended).search(self._text, self._position)
            if num_chars := (found.start() - self._position if found else self.num_unread):
                sink(self.take(num_chars))
            if found and found[0] in markers:
                return found[0]
            if self.ended:
                return ""
            yield

    def _has_only_start_of(self, word: str) -> bool:
        return self.num_unread < len(word) and word.startswith(self._text[self._position :])


def sees_any(scanner: Scanner, choices: Iterable[str]) -> Reading[bool]:
    for word in choices:
        if (yield from scanner.sees(word)):
            return True
    return False


class WhitespaceTrimmer:
    """Passes text on, but holds white space until it is known not to border on a marker."""

    def __init__(self, sink: Sink) -> None:
        self.num_held = 0
        self.passed_text = False
        self._sink = sink
        self._held: list[str] = []

    def __call__(self, text: str) -> None:
        if body := text.rstrip():
            self.flush(body)
            self.passed_text = True
        self._held.append(text[len(body) :])
        self.num_held += len(text) - len(body)

    def flush(self, text: str = "") -> None:
        if text := "".join(self._held) + text:
            self._sink(text)
        self.drop()

    def drop(self) -> None:
        self._held.clear()
        self.num_held = 0


@lru_cache(maxsize=128)
def _pattern(markers: tuple[str, ...], or_their_starts: bool) -> re.Pattern[str]:
    choices = [re.escape(marker) for marker in markers]
    if or_their_starts:
        choices += [re.escape(each[:n]) + r"\Z" for each in markers for n in range(1, len(each))]
    return re.compile("|".join(choices) or "(?!)")
