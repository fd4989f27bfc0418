"""Go's rules for successive matches, and for `$1` in a replacement."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import regex

from orchestrator.go_regex.compiler import group_numbers

_REFERENCE = regex.compile(r"\$(?:(\$)|([\pL\p{Nd}_]+)|\{([\pL\p{Nd}_]+)\})")


class _LimitReached(Exception):
    pass


def find_all(
    pattern: regex.Pattern[str],
    text: str,
    *,
    timeout: float,
    limit: int = -1,
    on_match: Callable[[], object] = lambda: None,
) -> list[regex.Match[str]]:
    """Go's `FindAll`, where a negative `limit` is none. Raises TimeoutError."""
    found: list[regex.Match[str]] = []

    def collect(match: regex.Match[str]) -> str:
        on_match()
        if not found or match.end() != found[-1].end():  # Go skips an empty one there
            found.append(match)
        if len(found) == limit:
            raise _LimitReached
        return ""

    if limit:
        with suppress(_LimitReached):
            # Unlike `finditer`, `sub` has one time limit for all matches.
            _atomic(pattern).sub(collect, text, timeout=timeout, concurrent=True)
    return found


def delete_all(pattern: regex.Pattern[str], text: str, *, timeout: float) -> str:
    """Replaces every match by nothing, without keeping the matches. Raises TimeoutError."""
    return _atomic(pattern).sub("", text, timeout=timeout, concurrent=True)


def between(text: str, matches: Sequence[regex.Match[str]]) -> list[str]:
    starts = [0, *(match.end() for match in matches)]
    ends = [*(match.start() for match in matches), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def replaced(text: str, matches: Sequence[regex.Match[str]], replacement: str) -> Iterator[str]:
    """Go's `ReplaceAll`, in pieces, so that a caller can stop a result that grows too large.

    `$1`, `$name` and `${name}` are groups, and `$$` is a dollar.
    """
    head, *tails = between(text, matches)
    yield head
    if not matches:
        return
    parts = list(_parse_replacement(replacement, group_numbers(matches[0].re)))
    for match, tail in zip(matches, tails, strict=True):
        for part in parts:
            if isinstance(part, str):
                yield part
            else:
                yield next((match[number] for number in part if match.start(number) >= 0), "")
        yield tail


def _parse_replacement(replacement: str, groups: dict[str, list[int]]) -> Iterator[str | list[int]]:
    """Literal text, and for each reference the groups that it can mean."""
    position = 0
    for reference in _REFERENCE.finditer(replacement):
        if literal := replacement[position : reference.start()]:
            yield literal
        yield reference[1] or groups.get(reference[2] or reference[3], [])
        position = reference.end()
    if literal := replacement[position:]:
        yield literal


def _atomic(pattern: regex.Pattern[str]) -> regex.Pattern[str]:
    """After an empty match Go moves on, where `sub` would try for a longer one in that place."""
    return regex.compile(f"(?>{pattern.pattern})", pattern.flags)
