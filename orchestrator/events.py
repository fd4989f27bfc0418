"""The one event stream that every dialect translates from. A whole reply is this, collected.

`Started` comes first, once nothing can be refused any more. Each choice then sends its parts and
one `ChoiceEnded`, interleaved with the other choices. `Ended` comes last.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from orchestrator.notice import Notice


class FinishReason(StrEnum):
    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"


@dataclass(frozen=True)
class Started:
    num_choices: int
    prompt_tokens: int = 0  # 0 from a backend that counts only at the end
    prompts: tuple[tuple[str, int], ...] = ()  # the text of each, and its number of tokens
    settings: Mapping[str, object] = field(default_factory=dict)
    explanation: object = None  # what /v1/explain gives, if the request asked for it


@dataclass(frozen=True)
class Text:
    choice: int
    text: str


@dataclass(frozen=True)
class Reasoning:
    choice: int
    text: str


@dataclass(frozen=True)
class CallStarted:
    choice: int
    index: int
    id: str
    name: str


@dataclass(frozen=True)
class CallText:
    """More of a call's arguments, as JSON text."""

    choice: int
    index: int
    text: str


@dataclass(frozen=True)
class SampledToken:
    piece: bytes
    logprob: float
    top: tuple["SampledToken", ...] = ()
    id: int = 0


@dataclass(frozen=True)
class Logprob:
    """It follows the part that its token begins in."""

    choice: int
    offset: int  # in characters of what the model wrote
    chance: SampledToken


@dataclass(frozen=True)
class ChoiceEnded:
    choice: int
    reason: FinishReason
    stopped_by: str | None = None  # the end token or stop string
    num_tokens: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Timings:
    """Choices run side by side, so each time is that of the slowest. Neither counts a queue."""

    prompt_seconds: float = 0  # up to the first token
    reply_seconds: float = 0  # from the first token to the last
    drafted_tokens: int = 0
    accepted_draft_tokens: int = 0


class MissCause(StrEnum):
    PROMPT_CHANGED = "prompt_changed"
    EVICTED = "evicted"
    NO_CHECKPOINT = "no_checkpoint"


@dataclass(frozen=True)
class PromptPlace:
    message: int | None = None  # counted from 0
    role: str | None = None
    position: int | None = None  # in characters of the message's content, or of a raw prompt
    tool: str | None = None


@dataclass(frozen=True)
class PromptDifference:
    """Where a prompt first differs from the earlier one that it nearly matches."""

    earlier_request_id: str
    token: int
    place: PromptPlace
    was: str  # the text around it, which only the same key may see
    now: str


@dataclass(frozen=True)
class CacheAccount:
    """Where a prompt's tokens come from. One that has not been read has no id and no times."""

    memory_tokens: int
    disk_tokens: int
    read_tokens: int
    missed_tokens: dict[MissCause, int]  # of those that are read anew
    difference: PromptDifference | None
    summary: str = ""
    request_id: str | None = None
    memory_ms: float | None = None
    disk_ms: float | None = None
    read_ms: float | None = None


@dataclass(frozen=True)
class Removal:
    """What one of the YAML's cuts and trims took from a choice."""

    choice: int
    rule: str  # such as `cutstrings[0]`
    source: str
    texts: tuple[str, ...]


@dataclass(frozen=True)
class Ended:
    usage: Usage
    notices: tuple[Notice, ...]
    timings: Timings = Timings()
    cache: tuple[CacheAccount, ...] = ()  # one for each prompt, if the worker tells
    tokens: tuple[int, ...] = ()  # of prompt and reply, if the request has `earlier_tokens`
    removals: tuple[Removal, ...] | None = None  # None unless the request `explains`


Part = Text | Reasoning | CallStarted | CallText | Logprob
Event = Started | Part | ChoiceEnded | Ended
