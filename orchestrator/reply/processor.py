"""One choice's way out: tokens go in, and the events that a client may see come out."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrator.conversation import Tool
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
from orchestrator.formats.format import ChatFormat
from orchestrator.notice import Notice, NoticeCode
from orchestrator.reply.detokenizer import Detokenizer
from orchestrator.reply.edits import Edits
from orchestrator.reply.logprobs import LogprobBuffer
from orchestrator.reply.reasoning import ReasoningText, start_reasoning
from orchestrator.reply.stops import StopFilter
from orchestrator.tools.function_block.parser import FunctionBlockParser, FunctionBlockRules
from orchestrator.tools.parser import CallArguments, CallOpened, ToolCallParser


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
    tools: tuple[Tool, ...] = ()
    call_reading: FunctionBlockRules | None = None  # takes the place of the format's call syntax
    splits_reasoning: bool = True
    shows_reasoning: bool = True

    @property
    def buffers(self) -> bool:
        """Whether `OutputProcessor.finish` may run regexes over the whole text, and so be slow."""
        return self.edits.buffers or self.call_reading is not None

    @property
    def call_header(self) -> str:
        """What goes between the answer and a call, if that is a message of its own."""
        calls = self.format.calls if self.format and self.tools else None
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
        self._choice = choice
        self._rules = rules
        self._model_text = Detokenizer(rules.model_stops, rules.skip_prefix, rules.call_header)
        self._splitter = (
            start_reasoning(rules.format, rules.prompt, takes_calls=bool(rules.tools))
            if rules.format and rules.splits_reasoning
            else None
        )
        self._request_stops = StopFilter(rules.request_stops)
        self._editor = rules.edits.start()
        reading = rules.call_reading
        self._configured = FunctionBlockParser(reading, rules.tools) if reading else None
        uses_format = rules.tools and not reading
        self._calls = (
            ToolCallParser(rules.format, rules.tools) if rules.format and uses_format else None
        )
        self._call_is_cut = False
        self._logprobs = LogprobBuffer(choice)
        self._healed = rules.skip_prefix if rules.heals else None
        self._lead = rules.lead
        self._end_token: str | None = None
        self._num_calls = self._num_withheld = 0
        self._reasoned = self._answered = self._shown = False

    @property
    def stopped_by(self) -> str | None:
        """The end token or stop string, once there is one. Feed nothing after it."""
        if self._request_stops.matched is not None:
            return self._request_stops.matched
        return self._model_text.stopped_by or self._end_token

    def feed(self, token: int, piece: bytes, chance: SampledToken | None = None) -> list[Event]:
        restores_prompt, self._healed = self._healed == piece, None
        self.num_tokens += not restores_prompt
        if token in self._rules.end_tokens:
            self._end_token = piece.decode(errors="replace")
            return []
        hidden = token in self._rules.hidden_tokens
        if chance and not (hidden or restores_prompt):
            self._logprobs.add(self._model_text.num_fed, chance, self._model_text.skip_prefix)
        events = self._after_model_text(self._model_text.feed(piece, hidden=hidden))
        return events + self._released_logprobs()

    def finish(self) -> list[Event]:
        events = self._after_model_text(self._model_text.finish())
        if self._splitter:
            events += self._after_reasoning(self._splitter.finish())
            self.notices += self._splitter.notices
        calls: list[CallOpened | CallArguments] = []
        if self._configured:
            content, calls = self._finish_configured(self._configured)
            events += self._after_stops(self._before_stop(content))
        held = self._request_stops.finish()
        self._num_withheld -= len(held)
        events += self._after_stops(held) + self._after_edits(self._editor.finish())
        self.notices += [*self._model_text.notices, *self._editor.notices]
        events += self._after_calls(calls)
        if self._calls:
            events += self._after_calls(self._calls.finish())
            self.notices += self._calls.notices
            self._call_is_cut = self._calls.unfinished
        if not (self._answered and self._shown):
            self.notices.append(
                Notice(NoticeCode.EMPTY_REPLY, f"The reply is empty: {self._why_empty()}")
            )
        ended = ChoiceEnded(self._choice, self._reason(), self.stopped_by)
        return [*events, *self._released_logprobs(), ended]

    def _finish_configured(
        self, reader: FunctionBlockParser
    ) -> tuple[str, list[CallOpened | CallArguments]]:
        editor = self._rules.edits.start()
        content, calls = reader.finish(
            lambda text: editor.feed(self._lead + text) + editor.finish()
        )
        self.notices += [*editor.notices, *reader.notices]
        self._call_is_cut = reader.unfinished
        parts: list[CallOpened | CallArguments] = []
        for call in calls:
            parts += [CallOpened(call.name), CallArguments(call.arguments)]
            self._lead, self._answered = "", True
        return content, parts

    def _after_model_text(self, text: str) -> list[Event]:
        return self._after_reasoning(self._splitter.feed(text) if self._splitter else [text])

    def _after_reasoning(self, parts: Iterable[ReasoningText | str]) -> list[Event]:
        events: list[Event] = []
        for part in parts:
            if isinstance(part, str) and self._configured:
                if text := self._configured.feed(part):
                    events += self._after_stops(self._before_stop(text))
            elif isinstance(part, str):
                # Any character may begin or end a call, and so change whether stops apply.
                for text in part if self._calls and self._rules.request_stops else [part]:
                    events += self._after_stops(self._before_stop(text))
            elif part.text and self._request_stops.matched is None:
                self._reasoned = True
                if self._rules.shows_reasoning:
                    events.append(Reasoning(self._choice, part.text))
        return events

    def _before_stop(self, text: str) -> str:
        """The lines and words of a call are no text of the answer, so no stop cuts it."""
        stops = self._request_stops
        if self._calls and self._calls.in_call and stops.matched is None:
            passed = stops.finish() + text
        else:
            passed = stops.feed(text)
        self._num_withheld += len(text) - len(passed)
        return passed

    def _after_stops(self, text: str) -> list[Event]:
        self._answered = self._answered or bool(text.strip())
        lead, self._lead = self._lead, ""
        return self._after_edits(self._editor.feed(lead + text))

    def _after_edits(self, text: str) -> list[Event]:
        return self._after_calls(self._calls.feed(text) if self._calls else [text])

    def _after_calls(self, parts: Iterable[str | CallOpened | CallArguments]) -> list[Event]:
        events: list[Event] = []
        for part in parts:
            if isinstance(part, CallOpened):
                identifier = f"call_{secrets.token_hex(12)}"
                events.append(CallStarted(self._choice, self._num_calls, identifier, part.name))
                self._num_calls += 1
                self._shown = True
            elif isinstance(part, CallArguments):
                events.append(CallText(self._choice, self._num_calls - 1, part.text))
            elif part:
                self._shown = self._shown or bool(part.strip())
                events.append(Text(self._choice, part))
        return events

    def _released_logprobs(self) -> list[Event]:
        stages = filter(None, [self._splitter, self._configured])
        held = self._num_withheld + sum(stage.num_held for stage in stages)
        return [*self._logprobs.release(self._model_text.num_released - held)]

    def _reason(self) -> FinishReason:
        if self.stopped_by is None:
            return FinishReason.LENGTH
        has_calls = self._num_calls and not self._call_is_cut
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
