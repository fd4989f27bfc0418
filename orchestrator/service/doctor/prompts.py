"""Checks of the prompt that a loaded model gets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from os.path import commonprefix

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model, TemplateTexts
from orchestrator.conversation import Conversation, Message
from orchestrator.errors import PodiumError
from orchestrator.location import FileLocation
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.go.localai import render_chat
from orchestrator.request import Request
from orchestrator.service.doctor.findings import (
    Finding,
    error,
    from_notice,
    place_of,
    place_of_first,
    warning,
)
from orchestrator.service.doctor.templates import chat_template_place
from orchestrator.service.sandbox import Sandbox
from orchestrator.service.service import Service
from orchestrator.service.text.explanation import Explanation
from orchestrator.service.text.profile import build_profile
from orchestrator.service.text.rendering import Renderer
from orchestrator.service.text.templates import OWN_TEMPLATE, go_templates

SYSTEM_TEXT = "Be brief"
CHAT = Conversation(
    (
        Message("system", SYSTEM_TEXT),
        Message("user", "Hello"),
        Message("assistant", "Hi"),
        Message("user", "Thanks"),
    )
)
BOS_TOKENS = (
    *("<s>", "<bos>", "<BOS_TOKEN>", "<seed:bos>"),
    *("<|begin_of_text|>", "<|startoftext|>", "<｜begin▁of▁sentence｜>"),
)
CHARACTERS_SHOWN = 24
# Found before loading, or no fault: the server fits any conversation to a Jinja template.
_SKIPPED_NOTICES = frozenset({NoticeCode.BAD_REGEX, NoticeCode.MESSAGES_ADAPTED})


class PromptChecks:
    def __init__(
        self, model: Model, facts: pb.ModelFacts, service: Service, sandbox: Sandbox
    ) -> None:
        self._model = model
        self._facts = facts
        self._service = service
        self._sandbox = sandbox
        self._has_own = "default" in facts.chat_templates
        vocabulary = facts.vocabulary
        self._special = {token.id: token.text for token in vocabulary.special_tokens}
        self._bos = self._special.get(vocabulary.bos, "") if vocabulary.HasField("bos") else ""

    async def run(self) -> list[Finding]:
        explained = await self._service.explain(self._request(CHAT))
        return [
            *self._from_notices(explained),
            *self._check_system_text(explained),
            *self._check_bos(explained),
            *await self._check_system_prompt(),
            *await self._compare_with_own(explained),
        ]

    def _request(self, conversation: Conversation) -> Request:
        return Request(self._model.name, (conversation,))

    def _place(self, *, of_message: bool = False) -> FileLocation:
        return chat_template_place(self._model, has_own=self._has_own, of_message=of_message)

    def _from_notices(self, explained: Explanation) -> Iterator[Finding]:
        model = self._model
        for notice in explained.warnings:
            if notice in model.notices or notice.code in _SKIPPED_NOTICES:
                continue
            if notice.code == NoticeCode.NO_TEMPLATE and not _is_for_chat(model):
                continue
            finding = from_notice(model, notice, self._place_of(notice))
            if notice.code == NoticeCode.FOREIGN_MARKERS and self._has_own:
                finding = replace(finding, severity="error")  # the model's own is proof enough
            yield finding

    def _place_of(self, notice: Notice) -> FileLocation:
        if notice.code == NoticeCode.OPTION_IGNORED:
            return place_of_first(self._model, [notice.key])
        if notice.code == NoticeCode.FOREIGN_MARKERS:  # its way out is to change the YAML's key
            for key in ("jinja", "chat", "chat_message", "ollama"):
                if getattr(self._model.templates, key):
                    return place_of(self._model, "template", key)
        return self._place(of_message=notice.key == "template.chat_message")

    def _check_system_text(self, explained: Explanation) -> Iterator[Finding]:
        already_told = any(notice.code == NoticeCode.MESSAGE_LOST for notice in explained.warnings)
        if SYSTEM_TEXT.lower() not in explained.prompt.lower() and not already_told:
            message = "A system message does not reach the prompt. Make the template write it."
            yield error(self._model, NoticeCode.MESSAGE_LOST, self._place(of_message=True), message)

    async def _check_system_prompt(self) -> list[Finding]:
        model = self._model
        text = (model.config.system_prompt or "").strip()
        if not text or ".SystemPrompt" in model.templates.completion + model.templates.function:
            return []
        explained = await self._service.explain(self._request(Conversation(CHAT.messages[1:2])))
        if text in explained.prompt:
            return []
        message = (
            "system_prompt does not reach the prompt. Write {{.SystemPrompt}} in a Go template, "
            "or remove it and send a system message."
        )
        return [warning(model, "system_prompt_unused", place_of(model, "system_prompt"), message)]

    def _check_bos(self, explained: Explanation) -> Iterator[Finding]:
        model, bos, text = self._model, self._bos, explained.prompt.lstrip()
        opening = takewhile(lambda piece: piece.strip() in (bos, ""), explained.pieces)
        if bos and [piece.strip() for piece in opening].count(bos) > 1:
            message = f"The model reads {bos} twice at the start. Remove it from the template."
            yield error(model, "double_bos", self._place(), message)
        elif bos and text.startswith(bos * 2):
            message = f"The template writes {bos} twice, and one is dropped. Remove it there too."
            yield warning(model, "double_bos", self._place(), message)
        for foreign in BOS_TOKENS:
            if text.removeprefix(bos).startswith(foreign) and foreign not in self._special.values():
                message = (
                    f"The template starts with {foreign}, another family's BOS, which this model "
                    "reads as ordinary text. Remove it."
                )
                yield error(model, "foreign_bos", self._place(), message)

    async def _compare_with_own(self, explained: Explanation) -> list[Finding]:
        if not self._has_own or explained.settings["template"] == OWN_TEMPLATE:
            return []
        model, bos = self._model, self._bos
        bare = replace(model, templates=TemplateTexts(), notices=())
        renderer = Renderer(await build_profile(bare, self._facts, self._sandbox), self._sandbox)
        try:
            own = (await renderer.chat(CHAT, self._request(CHAT))).text
        except PodiumError:
            return []  # a good reason to have replaced it
        findings = []
        # Where the BOS also opens every turn, its absence is just another difference.
        if bos and own.rfind(bos) == 0 and explained.tokens[0] != self._facts.vocabulary.bos:
            message = f"The prompt lacks {bos}, which the model expects first. Start with it."
            findings.append(error(model, "missing_bos", self._place(), message))
        ours = explained.prompt
        if bos and own.count(bos) <= 1:  # the tokenizer adds it, or it has been reported
            ours, own = ours.removeprefix(bos).removeprefix(bos), own.removeprefix(bos)
        if ours != own:
            at = len(commonprefix([ours, own]))  # noqa: RUF071 (these are texts, not paths)
            place = self._place(of_message=await self._is_among_messages(ours, at))
            findings.append(warning(model, "template_differs", place, _difference(ours, own, at)))
        return findings

    async def _is_among_messages(self, prompt: str, position: int) -> bool:
        inner = replace(go_templates(self._model), chat="", implicit="")
        joined = await self._sandbox.call(self._model.name, render_chat, inner, CHAT.messages)
        start = prompt.find(joined.text)
        return 0 <= start <= position < start + len(joined.text)


def _is_for_chat(model: Model) -> bool:
    return not model.config.known_usecases or "chat" in model.config.known_usecases


def _difference(ours: str, own: str, at: int) -> str:
    if (opening := ours.rfind("<", 0, at)) > ours.rfind(">", 0, at):
        at = opening  # a marker is shown whole

    def excerpt(text: str) -> str:
        return repr(text[at : at + CHARACTERS_SHOWN]) if text[at:] else "nothing"

    where = f"After {ours[max(0, at - CHARACTERS_SHOWN) : at]!r}" if at else "At the start"
    return (
        f"The template differs from the model's own. {where} it writes {excerpt(ours)}, where "
        f"the model's own writes {excerpt(own)}. Correct it, or remove it to use the model's own."
    )
