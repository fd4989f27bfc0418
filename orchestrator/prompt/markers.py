"""Keeps the markers in a client's text from being taken for the template's.

Before rendering, a flag goes in behind the first character of each such marker. Afterwards the
flags come out and leave the ranges that the tokenizer must treat as text. The marker's own
characters stay in place throughout, so a template that escapes or trims text treats them as usual.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from orchestrator.conversation import Media
from orchestrator.errors import InvalidRequest

if TYPE_CHECKING:  # the sandbox starts faster without protobuf
    from backends.protocol import worker_pb2 as pb

T = TypeVar("T")

# Yi syllables are printable, so `repr` keeps them, and they have no case.
FLAG_CHOICES = range(0xA000, 0xA48D)
_FLAGS_OR_ESCAPES = re.compile(r"[\ua000-\ua48c]|\\u(a[0-4][0-9a-f]{2})", re.IGNORECASE)


class MediaPlace(NamedTuple):
    start: int
    end: int
    media: Media


@dataclass(frozen=True)
class PromptText:
    text: str
    plain: tuple[tuple[int, int], ...] = ()  # ranges in which no marker is meant
    chat: "pb.Chat | None" = None  # in place of the text, for a backend that renders it itself
    media: tuple[MediaPlace, ...] = ()  # these cut it into segments of text and media


def looks_like_marker(text: str) -> bool:
    """Not so the runs of white space and the plain words that some vocabularies add as tokens."""
    return any(map(str.isalpha, text)) and not text.strip().replace("▁", "").isalnum()


@lru_cache(maxsize=32)
def marker_pattern(markers: frozenset[str]) -> re.Pattern[str]:
    longest_first = sorted(markers, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


class MarkerGuard:
    def __init__(self, markers: frozenset[str], texts: Iterable[str]) -> None:
        """`texts` is everything that may reach the prompt, which the flag must not occur in."""
        self._pattern = marker_pattern(markers)
        taken = {
            int(found[1], 16) if found[1] else ord(found[0])
            for text in texts
            for found in _FLAGS_OR_ESCAPES.finditer(text)
        }
        free = next((code for code in FLAG_CHOICES if code not in taken), None)
        if free is None:
            raise InvalidRequest(
                "The text holds every character from U+A000 to U+A48C. Podium needs an unused one "
                "to tell the text from the template. Remove one of them."
            )
        self._flag = chr(free)

    def protect(self, value: T) -> T:
        """A copy with a flag in each marker of each string, at any depth."""
        protected: T = self._protect(value)
        return protected

    def protect_text(self, text: str, spared: frozenset[str] = frozenset()) -> str:
        def flag(found: re.Match[str]) -> str:
            marker = found[0]
            return marker if marker in spared else marker[0] + self._flag + marker[1:]

        return self._pattern.sub(flag, text)

    def restore(self, rendered: str) -> PromptText:
        parts = rendered.replace(f"\\u{ord(self._flag):04x}", self._flag).split(self._flag)
        text = "".join(parts)
        plain: list[tuple[int, int]] = []
        position = 0
        for part in parts[:-1]:
            position += len(part)
            found = self._pattern.match(text, position - 1)
            if found and not (plain and found.start() < plain[-1][1]):
                plain.append(found.span())
        return PromptText(text, tuple(plain))

    def _protect(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.protect_text(value)
        if isinstance(value, Mapping):
            return {self._protect(key): self._protect(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self._protect, value))
        if is_dataclass(value) and not isinstance(value, type):
            changes = {
                field.name: self._protect(getattr(value, field.name)) for field in fields(value)
            }
            return replace(value, **changes)
        return value
