"""The output processor of one choice: tokens go in, and events for the client come out."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrator.events import (
    CallStarted,
    CallText,
    ChoiceEnded,
    Event,
    FinishReason,
    Reasoning,
    SampledToken,
    Text,
)
from orchestrator.formats.call_reader import CallArguments, CallOpened, Part
from orchestrator.formats.format import ChatFormat
from orchestrator.formats.syntax import is_tag
from orchestrator.notice import Notice, NoticeCode
from orchestrator.reply.detokenizer import Detokenizer
from orchestrator.reply.edits import Edits
from orchestrator.reply.lines import LineFilter
from orchestrator.reply.logprobs import LogprobBuffer
from orchestrator.reply.reasoning import ReasoningText, start_reasoning
from orchestrator.reply.stops import StopFilter
from orchestrator.request import LineLimits
from orchestrator.tools.calling import ToolCalling
from orchestrator.tools.native import NO_TOOLS
from orchestrator.tools.parser import CallParser


@dataclass(frozen=True)
class OutputRules:
    end_tokens: frozenset[int] = frozenset()
    hidden_tokens: frozenset[int] = frozenset()  # control tokens that the format has no use for
    model_stops: tuple[str, ...] = ()
    request_stops: tuple[str, ...] = ()
    skip_prefix: bytes = b""  # a space at the start of the first token that is no part of the reply
    heals: bool = False  # that space is the prompt's own, and so is a token of nothing else
    lead: str = ""  # the echoed prompt and `reply_prefix`
    edits: Edits = field(default_factory=Edits)
    format: ChatFormat | None = None  # a completion has none: all of it is text
    prompt: str = ""  # its end says whether the model is already reasoning
    tool_calling: ToolCalling = NO_TOOLS
    splits_reasoning: bool = True
    shows_reasoning: bool = True
    line_limits: LineLimits = field(default_factory=LineLimits)

    @property
    def buffers(self) -> bool:
        """Whether `OutputProcessor.finish` may run regexes over the whole text, and so be slow."""
        return self.edits.buffers or self.tool_calling.reads_whole_answer

    @property
    def call_header(self) -> str:
        """What goes between the answer and a call, if that is a message of its own."""
        calls = self.format.calls if self.format and self.tool_calling.tools else None
        return calls.start if calls and calls.own_message else ""


class OutputProcessor:
    """It takes one token at a time, so the result never depends on how tokens were delivered.

    The stages, in order: whole characters and the model's stops, reasoning, the request's stops,
    cuts and trims, tool calls. Calls that a YAML describes are taken out before the
    request's stops.
    """

    def __init__(self, choice: int, rules: OutputRules) -> None:
        self.num_tokens = 0
        self.notices: list[Notice] = []
        self.content: list[str] = []
        self.unedited: list[str] = []  # the answer before the cuts and trims
        self.calls: list[tuple[str, list[str]]] = []  # each with the pieces of its arguments
        self._choice = choice
        self._rules = rules
        self._detokenizer = Detokenizer(rules.model_stops, rules.skip_prefix, rules.call_header)
        tools = rules.tool_calling.tools
        self._splitter = (
            start_reasoning(rules.format, rules.prompt, takes_calls=bool(tools), tools=tools)
            if rules.format and rules.splits_reasoning
            else None
        )
        self._request_stops = StopFilter(rules.request_stops)
        self._lines = LineFilter(rules.line_limits)
        self._editor = rules.edits.start()
        self._calls = rules.tool_calling.start_parser(self._edit_whole)
        stages = self._calls, CallParser()
        self._early_calls, self._late_calls = stages if self._calls.precedes_stops else stages[::-1]
        self._streams_calls = bool(rules.tool_calling.tools) and not self._calls.precedes_stops
        self._logprobs = LogprobBuffer(choice)
        self._healed = rules.skip_prefix if rules.heals else None
        self._lead = rules.lead
        self._end_token: str | None = None
        self._num_withheld = 0
        self._reasoned = self._answered = self._shown = False

    @property
    def stopped_by(self) -> str | None:
        """The end token or stop string, once there is one. Feed nothing after it."""
        if self._lines.is_over:
            return "\n"
        if self._request_stops.matched is not None:
            return self._request_stops.matched
        return self._detokenizer.stopped_by or self._end_token

    def feed(self, token: int, piece: bytes, chance: SampledToken | None = None) -> list[Event]:
        restores_prompt, self._healed = self._healed == piece, None
        self.num_tokens += not restores_prompt
        if token in self._rules.end_tokens:
            self._end_token = piece.decode(errors="replace")
            return []
        hidden = token in self._rules.hidden_tokens
        if chance and not (hidden or restores_prompt):
            self._logprobs.add(self._detokenizer.num_fed, chance, self._detokenizer.skip_prefix)
        events = self._after_detokenizer(self._detokenizer.feed(piece, hidden=hidden))
        return events + self._released_logprobs()

    def finish(self) -> list[Event]:
        events = self._after_detokenizer(self._detokenizer.finish())
        turn_ended = self._end_token is not None or is_tag(self._detokenizer.stopped_by or "")
        self._calls.turn_ended = turn_ended
        if self._splitter:
            events += self._after_reasoning(self._splitter.finish(turn_ended=turn_ended))
            self.notices += self._splitter.notices
        parts = self._early_calls.finish()
        calls = [part for part in parts if not isinstance(part, str)]
        if calls:
            self._lead, self._answered = "", True
        events += self._after_early_calls(parts)
        held = self._request_stops.finish()
        self._num_withheld -= len(held)
        events += self._after_stops(held) + self._after_lines(self._lines.finish())
        events += self._after_edits(self._editor.finish())
        events += self._after_calls([*calls, *self._late_calls.finish()])
        for stage in (self._early_calls, self._detokenizer, self._editor, self._late_calls):
            self.notices += stage.notices
        if not (self._answered and self._shown):
            self.notices.append(
                Notice(NoticeCode.EMPTY_REPLY, f"The reply is empty: {self._why_empty()}")
            )
        ended = ChoiceEnded(self._choice, self._reason(), self.stopped_by, self.num_tokens)
        return [*events, *self._released_logprobs(), ended]

    def _edit_whole(self, answer: str) -> str:
        editor = self._rules.edits.start()
        edited = editor.feed(self._lead + answer) + editor.finish()
        self.notices += editor.notices
        return edited

    def _after_detokenizer(self, text: str) -> list[Event]:
        return self._after_reasoning(self._splitter.feed(text) if self._splitter else [text])

    def _after_reasoning(self, parts: Iterable[ReasoningText | str]) -> list[Event]:
        events: list[Event] = []
        for part in parts:
            if isinstance(part, str):
                events += self._after_early_calls(self._early_calls.feed(part))
            elif part.text and self._request_stops.matched is None:
                self._reasoned = True
                if self._rules.shows_reasoning:
                    events.append(Reasoning(self._choice, part.text))
        return events

    def _after_early_calls(self, parts: Iterable[Part]) -> list[Event]:
        texts = [part for part in parts if isinstance(part, str)]
        if self._rules.request_stops and self._streams_calls:
            # Any character may begin or end a call, and so change whether stops apply.
            texts = list("".join(texts))
        return [event for text in texts for event in self._after_stops(self._before_stop(text))]

    def _before_stop(self, text: str) -> str:
        """The lines and words of a call are no text of the answer, so no stop cuts it."""
        stops = self._request_stops
        if self._late_calls.in_call and stops.matched is None:
            passed = stops.finish() + text
        else:
            passed = stops.feed(text)
        self._num_withheld += len(text) - len(passed)
        return passed

    def _after_stops(self, text: str) -> list[Event]:
        self._num_withheld += len(text)
        return self._after_lines(self._lines.feed(text))

    def _after_lines(self, text: str) -> list[Event]:
        self._num_withheld -= len(text)
        self._answered = self._answered or bool(text.strip())
        lead, self._lead = self._lead, ""
        self.unedited.append(lead + text)
        return self._after_edits(self._editor.feed(lead + text))

    def _after_edits(self, text: str) -> list[Event]:
        return self._after_calls(self._late_calls.feed(text))

    def _after_calls(self, parts: Iterable[Part]) -> list[Event]:
        events: list[Event] = []
        for part in parts:
            if isinstance(part, CallOpened):
                identifier = f"call_{secrets.token_hex(12)}"
                events.append(CallStarted(self._choice, len(self.calls), identifier, part.name))
                self.calls.append((part.name, []))
                self._shown = True
            elif isinstance(part, CallArguments):
                events.append(CallText(self._choice, len(self.calls) - 1, part.text))
                self.calls[-1][1].append(part.text)
            elif part:
                self._shown = self._shown or bool(part.strip())
                events.append(Text(self._choice, part))
                self.content.append(part)
        return events

    def _released_logprobs(self) -> list[Event]:
        held = self._num_withheld + self._early_calls.num_held
        held += self._splitter.num_held if self._splitter else 0
        return [*self._logprobs.release(self._detokenizer.num_released - held)]

    def _reason(self) -> FinishReason:
        if self.stopped_by is None or self._lines.is_over:
            return FinishReason.LENGTH
        has_calls = self.calls and not self._calls.unfinished
        return FinishReason.TOOL_CALLS if has_calls else FinishReason.STOP

    def _why_empty(self) -> str:
        stage = "after its reasoning" if self._reasoned else "before any text"
        if self._splitter and self._splitter.unclosed:
            stage = "inside its reasoning"
        if self.stopped_by is None:
            return f"the token limit came {stage}. Raise max_tokens or context_size."
        if self._answered and self._rules.edits != Edits():
            return "the YAML's cutstrings, trimspace or trimsuffix removed all of it."
        return (
            f"the model wrote {self.stopped_by!r}, which ends it, {stage}. Check the prompt and "
            "the stop words with POST /v1/explain."
        )
