"""Reasoning between two tags at the start of a reply."""

from collections.abc import Container
from dataclasses import dataclass
from enum import Enum, auto

from orchestrator.formats.misplaced_calls import CallSpotter
from orchestrator.formats.repairs import Repair, Repairs
from orchestrator.formats.scanner import SPACE, Reading, Scanner, Sink, WhitespaceTrimmer

Wrapper = tuple[str, str]
NO_WRAPPER = ("", "")


class ReasoningStage(Enum):
    UNDECIDED = auto()  # the model may think, or answer at once
    THINKING = auto()
    ANSWERING = auto()


@dataclass(frozen=True)
class ReasoningState:
    """Where a prompt leaves the model."""

    stage: ReasoningStage
    mid_text: bool = False  # it goes on with a text, so white space at its start is meant
    closer: str = ""  # of the reasoning, if one of the alternative tags opened it


class ReasoningSinks:
    """Where the two parts of a reply go."""

    def __init__(
        self,
        thought: Sink,
        answer: Sink,
        *,
        takes_calls: bool = True,
        call_trigger: str = "",
        spotter: CallSpotter | None = None,
        tool_names: Container[str] = (),
    ) -> None:
        self.thought = WhitespaceTrimmer(thought)
        self.answer = WhitespaceTrimmer(answer)
        self.say = answer  # for text that borders on no marker
        self.takes_calls = takes_calls  # whether a call parser reads the answer
        self.call_trigger = call_trigger  # if that ends a thought as its closing tag does
        self.spotter = spotter  # of calls in a thought that should have been closed first
        self.tool_names = tool_names
        self.repairs = Repairs()
        self.stray_recipient = ""  # of a message that was passed on as text for want of a tool
        self.unclosed = False


@dataclass(frozen=True)
class ThinkTags:
    opener: str
    closer: str
    wrapper: Wrapper = NO_WRAPPER  # around the answer
    wraps_only_after_thought: bool = False
    expected: bool = True  # if not, the tags are understood, but no grammar offers them
    alternatives: tuple[Wrapper, ...] = ()  # more openers, each with its closer
    prefilled: bool = True  # whether a prompt can open the reasoning

    @property
    def pairs(self) -> tuple[Wrapper, ...]:
        return (*self.alternatives, (self.opener, self.closer))

    @property
    def markers(self) -> frozenset[str]:
        return frozenset(tag for pair in (*self.pairs, self.wrapper) for tag in pair if tag)

    def opening(self, prompt: str, turn_header: str) -> ReasoningState:
        prompt = prompt.rstrip()
        has_header = turn_header and turn_header in prompt
        turn = prompt.rpartition(turn_header)[2].lstrip() if has_header else ""
        for opener, closer in self.pairs:
            if prompt.endswith(opener.rstrip()):
                stage = ReasoningStage.THINKING if self.prefilled else ReasoningStage.UNDECIDED
                return ReasoningState(stage, closer="" if closer == self.closer else closer)
        if prompt.endswith(self.closer):
            return ReasoningState(ReasoningStage.ANSWERING)
        if turn.startswith(self.opener) and self.closer not in turn:
            return ReasoningState(ReasoningStage.THINKING, mid_text=True)
        # Some templates write no new header after a tool's result, only its closing marker.
        if turn and not turn.endswith((">", "]")):
            return ReasoningState(ReasoningStage.ANSWERING, mid_text=True)
        return ReasoningState(ReasoningStage.UNDECIDED)

    def read(self, scanner: Scanner, opening: ReasoningState, out: ReasoningSinks) -> Reading[None]:
        stage, closer = opening.stage, opening.closer or self.closer
        if not opening.mid_text:
            yield from scanner.stream_run(SPACE, out.answer)
        if stage is ReasoningStage.UNDECIDED and (yield from scanner.accept(self.closer)):
            stage = ReasoningStage.ANSWERING
        elif stage is not ReasoningStage.ANSWERING and (opened := (yield from self._open(scanner))):
            stage, closer = ReasoningStage.THINKING, opened
            yield from scanner.space()
        if stage is not ReasoningStage.UNDECIDED:
            out.answer.drop()
        if stage is ReasoningStage.THINKING:
            out.unclosed = not (yield from _read_thought(scanner, closer, out))
            out.thought.drop()
            yield from scanner.accept(closer)
        if stage is ReasoningStage.THINKING or (
            stage is ReasoningStage.ANSWERING and not opening.mid_text
        ):
            yield from scanner.space()
        wraps = stage is ReasoningStage.THINKING or not self.wraps_only_after_thought
        yield from _read_answer(scanner, self.wrapper if wraps else NO_WRAPPER, out)

    def _open(self, scanner: Scanner) -> Reading[str]:
        """Reads an opener if there is one, and returns its closer."""
        for opener, closer in self.pairs:
            if (yield from scanner.accept(opener)):
                return closer
        return ""


def _read_thought(scanner: Scanner, closer: str, out: ReasoningSinks) -> Reading[bool]:
    """Says whether it came to an end. A thought may name a tag or draft a call, and go on."""
    ends = (closer, out.call_trigger) if out.call_trigger else (closer,)
    starts = out.spotter.tags if out.spotter else ()
    while (marker := (yield from scanner.stream_until(ends + starts, out.thought))) in starts:
        if not out.spotter or marker in ends:
            break
        if num_chars := (yield from out.spotter.final_calls(closer)):
            out.repairs.add(Repair.OPEN_THOUGHT)
            out.say(scanner.take(num_chars))
            break
        out.thought(scanner.take(1))
    return bool(marker)


def _read_answer(scanner: Scanner, wrapper: Wrapper, out: ReasoningSinks) -> Reading[None]:
    before, after = wrapper
    if before and (yield from scanner.accept(before)):
        out.answer.drop()
        yield from scanner.space()
    if not after:
        out.answer.flush()
    sink = out.answer if after else out.say
    while (yield from scanner.stream_until((after,) if after else (), sink)):
        scanner.take(len(after))
        out.answer.drop()
        sink((yield from scanner.space()))
        if not (yield from scanner.peek()):
            out.answer.drop()
    out.answer.flush()
