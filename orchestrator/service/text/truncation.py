"""Fits a prompt and its history into the context, for a request that lets the oldest part go."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from backends.protocol import worker_pb2 as pb
from orchestrator.conversation import Conversation, Message
from orchestrator.errors import ContextOverflow, InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.prompt.markers import MediaPlace, PromptText
from orchestrator.request import Prompt, Request
from orchestrator.service.text.prompting import PreparedPrompt, prepare_prompt
from orchestrator.service.text.rendering import Renderer

SYSTEM_ROLES = ("system", "developer")
USUAL_REPLY_TOKENS = 2048  # the room that is left to a reply with no limit of its own
CUTS_PER_CONTEXT = 8
USUAL_CHARS_PER_TOKEN = 4


class PromptFitter:
    def __init__(
        self, request: Request, renderer: Renderer, worker: Worker, max_tokens: int | None
    ) -> None:
        self._request = request
        self._renderer = renderer
        self._worker = worker
        self._model = renderer.profile.model
        self._facts = renderer.profile.facts
        size = self._facts.context_size
        room = size - min(max_tokens or USUAL_REPLY_TOKENS, size // 4)
        self._most_tokens = min(room, request.context_size or room)

    async def prepare(self, prompt: Prompt) -> PreparedPrompt:
        if self._request.truncates and isinstance(prompt, Conversation):
            prepared = await self._truncated(prompt)
        else:
            prepared = await self._whole(prompt)
        if self._request.earlier_tokens:
            prepared = await self._after(self._request.earlier_tokens, prepared)
        if self._request.context_size > self._facts.context_size > 0:
            prepared = _with_notice(prepared, self._smaller_context())
        return prepared

    async def _whole(self, prompt: Prompt) -> PreparedPrompt:
        return await prepare_prompt(prompt, self._request, self._renderer, self._worker)

    async def _fitting(self, conversation: Conversation) -> PreparedPrompt | None:
        try:
            prepared = await self._whole(conversation)
        except ContextOverflow:
            return None
        return prepared if len(prepared.tokens) <= self._most_tokens else None

    async def _truncated(self, conversation: Conversation) -> PreparedPrompt:
        messages = conversation.messages
        step = self._most_tokens * USUAL_CHARS_PER_TOKEN // CUTS_PER_CONTEXT
        if not (cuts := cut_points(messages, max(1, step))):
            return await self._whole(conversation)
        if prepared := await self._fitting(conversation):
            return prepared
        low, high = 0, len(cuts) - 1  # the last cut is taken even if it leaves the reply less room
        while low < high:
            middle = (low + high) // 2
            shorter = replace(conversation, messages=cut_at(messages, cuts[middle]))
            if fitting := await self._fitting(shorter):
                prepared, high = fitting, middle
            else:
                low = middle + 1
        kept = cut_at(messages, cuts[low])
        prepared = prepared or await self._whole(replace(conversation, messages=kept))
        dropped = f"The oldest {len(messages) - len(kept)} of the {len(messages)} messages"
        return _with_notice(prepared, self._dropped(NoticeCode.MESSAGES_DROPPED, dropped))

    async def _after(self, earlier: Sequence[int], prepared: PreparedPrompt) -> PreparedPrompt:
        """The tokenizer's opening, such as BOS, stays first and comes only once."""
        vocabulary = self._facts.vocabulary
        if not prepared.tokens or max(earlier) >= vocabulary.size:
            message = f"context has no tokens of {self._model.name!r}. Send what its reply gave."
            raise InvalidRequest(message, param="context")
        opening = list(vocabulary.prompt_opening)
        old, new = (_without_opening(list(ids), opening) for ids in (earlier, prepared.tokens))
        num_tokens = len(opening) + len(old) + len(new)
        if self._request.truncates and old and num_tokens > self._most_tokens:
            excess = min(len(old), num_tokens - self._most_tokens)
            old, dropped = old[excess:], f"The first {excess} of the {len(old)} tokens of context"
            prepared = _with_notice(prepared, self._dropped(NoticeCode.PROMPT_CUT, dropped))
        tokens = [*opening, *old, *new]
        if len(tokens) >= (size := self._facts.context_size):
            raise ContextOverflow(
                f"With context, the prompt has {len(tokens)} tokens. Send less of it, or let "
                "truncate be true.",
                param="context",
                prompt_tokens=len(tokens),
                context_size=size,
            )
        text = b"".join(await self._worker.detokenize(old)).decode(errors="replace")
        rendered = replace(prepared.rendered, prompt=_led_by(text, prepared.rendered.prompt))
        spans = [pb.MediaSpan() for _ in prepared.media]
        for span, original in zip(spans, prepared.media, strict=True):
            span.CopyFrom(original)
            span.start += len(tokens) - len(prepared.tokens)
        return replace(prepared, rendered=rendered, tokens=tokens, media=tuple(spans))

    def _dropped(self, code: NoticeCode, what: str) -> Notice:
        if self._most_tokens == self._request.context_size:
            limit, setting = f"num_ctx, which is {self._most_tokens}", "num_ctx"
        else:
            limit = f"the context of {self._facts.context_size} tokens beside a reply"
            setting = f"context_size in {self._model.where('context_size')}"
        return Notice(
            code,
            f"{what} were dropped, so that the prompt fits {limit}. Raise {setting} to keep them.",
        )

    def _smaller_context(self) -> Notice:
        facts = self._facts
        reason = facts.context_reason or "no more fits in the memory that it may use"
        if facts.context_size == facts.trained_context_size:
            reason = "it was trained on no more"
        return Notice(
            NoticeCode.VALUE_ADJUSTED,
            f"num_ctx is {self._request.context_size}, but the context of {self._model.name!r} "
            f"holds {facts.context_size} tokens: {reason}.",
        )


def cut_points(messages: Sequence[Message], step: int) -> list[int]:
    """The messages from which a shortened history may go on, in order.

    They lie about `step` characters apart, counted from the start. So the next turns mostly make
    the same cut, and find the prompt's start in the cache.
    """
    places = list(_exchange_starts(messages))
    cuts: dict[int, int] = {}
    for index, num_chars in places:
        cuts.setdefault(num_chars // step, index)
    cuts.pop(0, None)
    return sorted({*cuts.values(), *(index for index, _ in places[-1:])})


def cut_at(messages: Sequence[Message], cut: int) -> tuple[Message, ...]:
    """System messages stay, and so does the question that an agent is still working on."""
    question = _last_question(messages)
    return tuple(
        message
        for index, message in enumerate(messages)
        if index >= cut or index == question or message.role in SYSTEM_ROLES
    )


def _exchange_starts(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """Each with the characters that a cut there drops. No result is ever parted from its call."""
    question, num_chars = _last_question(messages), 0
    for index, message in enumerate(messages):
        if num_chars and message.role == ("user" if index <= question else "assistant"):
            yield index, num_chars
        if index != question and message.role not in SYSTEM_ROLES:
            num_chars += 1 + len(message.content)
            num_chars += sum(len(call.arguments) for call in message.tool_calls)


def _last_question(messages: Sequence[Message]) -> int:
    return max((index for index, one in enumerate(messages) if one.role == "user"), default=-1)


def _without_opening(tokens: list[int], opening: list[int]) -> list[int]:
    return tokens[len(opening) :] if tokens[: len(opening)] == opening else tokens


def _led_by(text: str, prompt: PromptText) -> PromptText:
    plain = tuple((start + len(text), end + len(text)) for start, end in prompt.plain)
    media = tuple(
        MediaPlace(start + len(text), end + len(text), one) for start, end, one in prompt.media
    )
    return replace(prompt, text=text + prompt.text, plain=plain, media=media)


def _with_notice(prepared: PreparedPrompt, notice: Notice) -> PreparedPrompt:
    notices = (*prepared.rendered.notices, notice)
    return replace(prepared, rendered=replace(prepared.rendered, notices=notices))
