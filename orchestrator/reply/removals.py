"""Finds what each cut and trim took from a reply, by applying them again one at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.go_regex.compiler import compile_re2
from orchestrator.go_regex.timed import NamedPattern, TimedMatcher
from orchestrator.reply.edits import Edits

EDIT_KEYS = ("cutstrings", "extract_regex", "trimspace", "trimsuffix")


@dataclass(frozen=True)
class RemovedText:
    key: str
    index: int  # of the rule, in the key's list
    texts: tuple[str, ...]


def find_removals(edits: Edits, text: str) -> Iterator[RemovedText]:
    """`text` is the answer before any edit. A regex may take its time: call this in a thread."""
    matcher = TimedMatcher([])
    for key, index, rule in _steps(edits):
        editor = rule.start()
        edited = editor.feed(text) + editor.finish()
        if edited == text:
            continue
        if key == "cutstrings":
            pattern = NamedPattern(key, compile_re2(rule.cutstrings[0]))
            taken = [match[0] for match in matcher.find_all(pattern, text)]
        elif key == "extract_regex":
            taken = _between_matches(rule.extract_regex, text, matcher)
        else:
            # What is left may also occur in the prefix that went, or in the suffix.
            skipped = len(text) - len(text.removeprefix("".join(rule.trimspace)))
            start = text.index(edited, skipped)
            taken = [text[:start], text[start + len(edited) :]]
        yield RemovedText(key, index, tuple(filter(None, taken)))
        text = edited


def _steps(edits: Edits) -> Iterator[tuple[str, int, Edits]]:
    for index, pattern in enumerate(edits.cutstrings):
        yield "cutstrings", index, Edits(cutstrings=(pattern,))
    bad = {index for key, index, _ in edits.problems if key == "extract_regex"}
    if good := {n: one for n, one in enumerate(edits.extract_regex) if n not in bad}:
        yield "extract_regex", min(good), Edits(extract_regex=tuple(good.values()))
    for index, prefix in enumerate(edits.trimspace):
        yield "trimspace", index, Edits(trimspace=(prefix,))
    for index, suffix in enumerate(edits.trimsuffix):
        yield "trimsuffix", index, Edits(trimsuffix=(suffix,))


def _between_matches(patterns: tuple[str, ...], text: str, matcher: TimedMatcher) -> list[str]:
    searches = (matcher.find_all(NamedPattern("", compile_re2(one)), text) for one in patterns)
    gaps, position = [], 0
    for start, end in sorted(found[0].span() for found in searches if found):
        gaps.append(text[position:start])
        position = max(position, end)
    return [*gaps, text[position:]]
