"""Asks a loaded model one easy question, and checks what comes back."""

import re
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.conversation import Conversation, Message
from orchestrator.events import ChoiceEnded, Ended, Reasoning, Text
from orchestrator.location import FileLocation
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.markers import looks_like_marker
from orchestrator.request import Request
from orchestrator.service.doctor.findings import Finding, error, from_notice, place_of
from orchestrator.service.doctor.templates import chat_template_place
from orchestrator.service.service import Service

QUESTION = Message("user", "What is the capital of France? Answer in one word.")
ANSWER_TOKENS = 256
REASONING_TOKENS = 1024
CHARACTERS_SHOWN = 60

_MARKER_SHAPE = re.compile(
    r"<[|｜][^<>\s]{1,40}>|</?s>|<[be]os>|<(?:start|end)_of_\w+>|\[/?INST\]|</?think>|<</?SYS>>"
)


@dataclass
class SampleAnswer:
    text: str = ""
    reasoned: bool = False
    stopped_by: str | None = None
    num_tokens: int = 0
    notices: tuple[Notice, ...] = ()

    @property
    def inconclusive(self) -> str | None:
        """Why it says nothing against the model that this answer did not end."""
        if self.stopped_by is not None:
            return None
        if self.reasoned:
            return f"the end of its turn, as it reasoned and used up {self.num_tokens:,} tokens"
        if any(notice.code == NoticeCode.NO_TEMPLATE for notice in self.notices):
            return "the end of its turn, as it has no chat template"
        if self.num_tokens < ANSWER_TOKENS:
            return f"the end of its turn, as its context was full after {self.num_tokens} tokens"
        return None


async def ask(model: Model, service: Service) -> SampleAnswer:
    answer = await _ask(model, service, ANSWER_TOKENS, effort="")
    if answer.reasoned and answer.stopped_by is None:
        return await _ask(model, service, REASONING_TOKENS, effort="none")
    return answer


async def _ask(model: Model, service: Service, max_tokens: int, effort: str) -> SampleAnswer:
    settings = {"temperature": 0.0, "seed": 0, "max_tokens": max_tokens, "echo": False}
    conversation = Conversation((QUESTION,), reasoning_effort=effort)
    request = Request(model.name, (conversation,), settings=settings)
    answer, parts = SampleAnswer(), []
    async with aclosing(service.answer(request)) as stream:
        async for events in stream:
            for event in events:
                match event:
                    case Text():
                        parts.append(event.text)
                    case Reasoning():
                        answer.reasoned = True
                    case ChoiceEnded():
                        answer.stopped_by = event.stopped_by
                    case Ended():
                        answer.num_tokens = event.usage.completion_tokens
                        answer.notices = event.notices
    answer.text = "".join(parts).removeprefix(model.config.template.reply_prefix or "")
    return answer


def check_answer(model: Model, facts: pb.ModelFacts, answer: SampleAnswer) -> Iterator[Finding]:
    template = chat_template_place(model, has_own="default" in facts.chat_templates)
    stopwords = place_of(model, "stopwords") if model.config.stopwords else template
    for notice in answer.notices:
        if notice.code == NoticeCode.MARKER_DROPPED:
            yield from_notice(model, notice, stopwords)
        elif notice.code == NoticeCode.EMPTY_REPLY and not answer.inconclusive:
            yield from_notice(model, notice, _what_emptied(model, answer) or template)
    if leaked := _markers_in(answer.text, facts.vocabulary):
        message = (
            f"The reply shows {', '.join(leaked)} as text. Check that the template is this "
            "model's, or add the marker to stopwords."
        )
        yield error(model, "marker_leaked", stopwords, message)
    if answer.stopped_by is None and not answer.inconclusive:
        place, advice = stopwords, "Check the template, or add what ends a turn to stopwords."
        if model.config.parameters.ignore_eos:
            place, advice = place_of(model, "parameters", "ignore_eos"), "Remove ignore_eos."
        message = (
            f"Asked for one word, it had not ended its turn after {answer.num_tokens} tokens. "
            f"It began {answer.text[:CHARACTERS_SHOWN]!r}. {advice}"
        )
        yield error(model, "never_ends", place, message)


def _markers_in(text: str, vocabulary: pb.Vocabulary) -> list[str]:
    special = (token.text for token in vocabulary.special_tokens if token.control)
    spelled = [marker for marker in special if marker in text and looks_like_marker(marker)]
    return list(dict.fromkeys([*_MARKER_SHAPE.findall(text), *spelled]))


def _what_emptied(model: Model, answer: SampleAnswer) -> FileLocation | None:
    config = model.config
    if answer.stopped_by in config.stopwords:
        return place_of(model, "stopwords", config.stopwords.index(answer.stopped_by))
    edits = [key for key in ("cutstrings", "trimspace", "trimsuffix") if getattr(config, key)]
    return place_of(model, edits[0]) if edits and answer.num_tokens > 1 else None
