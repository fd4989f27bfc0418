"""The interface of a chat template. A new template language is one subclass of `TextTemplate`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import InvalidRequest, PodiumError
from orchestrator.formats.format import ChatFormat
from orchestrator.notice import Notice
from orchestrator.prompt.format_probe import probe_format
from orchestrator.prompt.jinja.environment import GLOBAL_NAMES, BrokenTemplate
from orchestrator.prompt.jinja.message_format import parse_arguments, to_json
from orchestrator.prompt.jinja.rewrites import each_call
from orchestrator.prompt.markers import MarkerGuard, PromptText
from orchestrator.prompt.turn_end import PROBE, TurnEnd, find_turn_end

Notices = tuple[Notice, ...]

_RESERVED_VARIABLES = GLOBAL_NAMES | {
    *("messages", "tools", "functions", "add_generation_prompt", "continue_final_message"),
    *(f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")),
}


class ChatTemplate(ABC):
    """Its methods run a stranger's template, so the service calls them in its sandbox.

    `markers` are always the special tokens of the model's vocabulary, as text.
    """

    # Whether it continues a final assistant message when the request does not say.
    continues_final_message: ClassVar[bool] = True
    # Reasoning tags that are understood although the template does not name them.
    assumed_reasoning_tags: ClassVar[tuple[tuple[str, str], ...]] = ()

    @property
    @abstractmethod
    def text(self) -> str:
        """The template's source, which is searched for markers."""

    @abstractmethod
    def build_prompt(
        self,
        conversation: Conversation,
        markers: frozenset[str],
        own_markers: frozenset[str] = frozenset(),
    ) -> tuple[PromptText, Notices]:
        """A client's markers stay plain text, but for `own_markers` in an assistant's message."""

    @abstractmethod
    def detect_format(self, markers: frozenset[str] = frozenset()) -> ChatFormat:
        """How the model marks its reasoning and writes its calls."""

    @abstractmethod
    def probe_turn_end(self, markers: frozenset[str]) -> TurnEnd:
        """How the model ends its turn."""

    def unused_tool_faults(self) -> Notices:
        """What is broken in its part for tools, which the generic prompt would hide."""
        return ()


class TextTemplate(ChatTemplate):
    """A template that is rendered here. A subclass needs only `text` and `render`."""

    @abstractmethod
    def render(
        self, conversation: Conversation, *, add_generation_prompt: bool = True
    ) -> tuple[str, Notices]:
        """Raises TemplateRefused where another conversation might do, or else BrokenTemplate."""

    def normalize(self, conversation: Conversation) -> Conversation:
        """Decodes whatever `render` would decode, so that the markers in it can be guarded."""
        return conversation

    def text_before_call(self) -> str:
        """What it writes between an assistant's words and a call. That does not end the turn."""
        return ""

    def build_prompt(
        self,
        conversation: Conversation,
        markers: frozenset[str],
        own_markers: frozenset[str] = frozenset(),
    ) -> tuple[PromptText, Notices]:
        _check_request(conversation)
        conversation = self.normalize(conversation)
        guard = MarkerGuard(markers, [repr(self), repr(conversation)])
        text, notices = self.render(_protect(conversation, guard, own_markers))
        return guard.restore(text), notices

    def render_unguarded(
        self, conversation: Conversation, *, add_generation_prompt: bool = True
    ) -> str:
        """For a conversation of our own making, whose markers are meant."""
        _check_request(conversation)
        normalized = self.normalize(conversation)
        return self.render(normalized, add_generation_prompt=add_generation_prompt)[0]

    def detect_format(self, markers: frozenset[str] = frozenset()) -> ChatFormat:
        return probe_format(self._render_probe, self.text, markers)

    def probe_turn_end(self, markers: frozenset[str]) -> TurnEnd:
        # Some families close the last turn and earlier ones differently. The model writes the last.
        renderings = [self._render_probe(messages, (), False) for messages in (PROBE[:2], PROBE)]
        return find_turn_end(renderings, markers, self.text_before_call)

    def _render_probe(
        self, messages: tuple[Message, ...], tools: tuple[Tool, ...], add_generation_prompt: bool
    ) -> str:
        try:
            conversation = Conversation(messages, tools)
            return self.render_unguarded(conversation, add_generation_prompt=add_generation_prompt)
        except (PodiumError, BrokenTemplate):
            return ""  # a request that uses the template is told what is wrong with it


def _check_request(conversation: Conversation) -> None:
    if reserved := _RESERVED_VARIABLES.intersection(conversation.template_variables):
        raise InvalidRequest(
            f"The template variable {min(reserved)!r} is set by the server. Leave it out.",
            param="chat_template_kwargs",
        )
    continuable = any(
        m.role == "assistant" and not m.tool_calls for m in conversation.messages[-1:]
    )
    if conversation.continue_final and not continuable:
        raise InvalidRequest(
            "Only an assistant message without tool calls can be continued. Put one last.",
            param="messages",
        )


def _protect(
    conversation: Conversation, guard: MarkerGuard, own_markers: frozenset[str]
) -> Conversation:
    def protect_decoded(call: ToolCall) -> ToolCall:
        # JSON hides a marker that holds a quote, until the arguments are decoded.
        decoded = parse_arguments(call.arguments)
        flagged = guard.protect(decoded)
        return call if flagged == decoded else replace(call, arguments=to_json(flagged))

    protected = guard.protect(conversation)
    messages = tuple(
        replace(guarded, content=guard.protect_text(given.content, own_markers))
        if given.role == "assistant"
        else guarded
        for given, guarded in zip(conversation.messages, protected.messages, strict=True)
    )
    return replace(protected, messages=tuple(each_call(messages, protect_decoded)))
