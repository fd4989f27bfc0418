"""Learns how a model ends its turn from what its template writes after an assistant message."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.conversation import Message
from orchestrator.prompt.markers import marker_pattern

ANSWER, FOLLOW_UP = "PodiumProbeAnswer", "PodiumProbeFollowUp"
PROBE = (Message("user", "Hello"), Message("assistant", ANSWER), Message("user", FOLLOW_UP))

# A marker that the vocabulary does not know as one: <|end|>, </s>, [END].
_BRACKETED = r"<+[^<>\n]{1,40}>+|\[[^\[\]\n]{1,40}\]"

# In harmony's and Solar Open's history, <|end|> closes an answer as it closes reasoning. The model
# writes another marker there, given here with those that tell its vocabulary from Phi-3's.
_ENDS_OF_LAST_MESSAGE = {
    "<|return|>": frozenset({"<|channel|>", "<|end|>", "<|return|>"}),
    "<|flush|>": frozenset({"<|calls|>", "<|end|>", "<|flush|>"}),
}


@dataclass(frozen=True)
class TurnEnd:
    marker: str = ""  # such as "<|im_end|>"
    labels: tuple[str, ...] = ()  # where plain text opens the next turn, such as "\nUser:"


def find_turn_end(
    renderings: Sequence[str], markers: frozenset[str], text_before_call: Callable[[], str]
) -> TurnEnd:
    """The first rendering of `PROBE` in which a marker follows the answer decides."""
    after_answer = [text.partition(ANSWER)[2].partition(FOLLOW_UP)[0] for text in renderings]
    any_marker = re.compile(f"{marker_pattern(markers).pattern}|{_BRACKETED}")
    for text in after_answer:
        if any_marker.match(text.lstrip()):
            closers = any_marker.findall(text)
            return TurnEnd(marker=_final_closer(closers, text_before_call(), markers))
    return TurnEnd(labels=_labels(any_marker.split(after_answer[-1])[0]))


def _final_closer(closers: list[str], within_turn: str, markers: frozenset[str]) -> str:
    """The first that does not also close a part of a turn, such as the text before a call."""
    closers = [closer for closer in closers if closer not in within_turn] or closers
    for last, signs in _ENDS_OF_LAST_MESSAGE.items():
        if closers[0] == "<|end|>" and markers >= signs:
            return last
    return closers[0]


def _labels(between: str) -> tuple[str, ...]:
    """The label with the white space before it, and with only the last of that: models vary."""
    found = re.match(r"(\s+)(.*\S)", between)
    if not found or not any(map(str.isalpha, found[2])):
        return ()
    return tuple(dict.fromkeys([found[0], found[1][-1] + found[2]]))
