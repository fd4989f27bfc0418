"""Builds a prompt from a model's Go templates as LocalAI does, and says what went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.formats.families import CONFIGURED, GENERIC, GO_THINK_TAGS
from orchestrator.formats.format import ChatFormat
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.continuation import cut_at_mark, mark_final
from orchestrator.prompt.format_probe import TOOL_PROBE, reasoning_of_vocabulary
from orchestrator.prompt.go.interpreter import (
    GoTemplateError,
    RenderBudget,
    Struct,
    parse,
    to_json,
)
from orchestrator.prompt.go.localai_data import calls_data, message_data, prompt_data, tool_data
from orchestrator.prompt.go.multimodal import lay_out_media
from orchestrator.prompt.template import Notices, TextTemplate
from orchestrator.prompt.turn_end import PROBE, TurnEnd, find_turn_end

_IMPLICIT_KEY = "<model file>.tmpl"
_MAX_MESSAGES_NAMED = 5


@dataclass(frozen=True)
class GoTemplates(TextTemplate):
    """The text of a model's templates, and the settings that go with them. "" means unset."""

    chat: str = ""
    chat_message: str = ""
    completion: str = ""
    function: str = ""
    implicit: str = ""  # <model file>.tmpl
    roles: Mapping[str, str] = field(default_factory=dict)
    system_prompt: str = ""
    separator: str = "\n"
    edit: str = ""
    multimodal: str = ""
    backend_finds_media: bool = False  # it gets text, and knows its own markers in that

    continues_final_message = False  # LocalAI opens a new turn
    assumed_reasoning_tags = GO_THINK_TAGS

    @property
    def text(self) -> str:
        return " ".join([self.chat or self.implicit, self.chat_message, *self.roles.values()])

    def render(
        self, conversation: Conversation, *, add_generation_prompt: bool = True
    ) -> tuple[str, Notices]:
        """The assistant's header is a fixed part of these templates, so it is always written."""
        continues = conversation.continue_final
        messages, faults = lay_out_media(
            self.multimodal,
            conversation.messages,
            conversation.placeholders,
            has_own_markers=self.backend_finds_media,
        )
        conversation = replace(conversation, messages=tuple(messages))
        rendered = render_chat(
            self,
            (mark_final(conversation) if continues else conversation).messages,
            conversation.tools,
            grammar_in_force=conversation.under_grammar,
            reasoning_effort=conversation.reasoning_effort,
        )
        text = cut_at_mark(rendered.text) if continues else rendered.text
        return text, (*faults, *rendered.notices)

    def detect_format(self, markers: frozenset[str] = frozenset()) -> ChatFormat:
        """If the template shows tools, the YAML's `function` block says how they are called."""
        shows_tools = TOOL_PROBE.tools[0].name in self.render_unguarded(TOOL_PROBE)
        return ChatFormat(reasoning_of_vocabulary(markers), CONFIGURED if shows_tools else GENERIC)

    def probe_turn_end(self, markers: frozenset[str]) -> TurnEnd:
        rendering = self.render_unguarded(Conversation(PROBE))
        return find_turn_end([rendering], markers, self.text_before_call)

    def unused_tool_faults(self) -> Notices:
        notices = self.render(TOOL_PROBE)[1] if self.function else ()
        return tuple(notice for notice in notices if notice.code == NoticeCode.TEMPLATE_FAILED)


@dataclass(frozen=True)
class GoRendering:
    text: str
    notices: tuple[Notice, ...] = ()


def answer_tool(
    name: str = "answer",
    description: str = "use this action to answer without performing any action",
) -> Tool:
    """The pseudo-tool through which a model that must call something replies in words."""
    message = {"type": "string", "description": "The message to reply the user with"}
    return Tool(name, description, {"properties": {"message": message}})


def render_chat(
    templates: GoTemplates,
    messages: Sequence[Message],
    tools: Sequence[Tool] = (),
    *,
    grammar_in_force: bool = False,
    reasoning_effort: str = "",
    metadata: Mapping[str, str] | None = None,
) -> GoRendering:
    """`tools` are the active ones: pass none when `tool_choice` is "none"."""
    turns = _MessageRenderer(templates, messages, grammar_in_force)
    joined = templates.separator.join(turns.texts)
    if tools and templates.function:
        key, source = "template.function", templates.function
    elif templates.chat:
        key, source = "template.chat", templates.chat
    else:
        key, source = _IMPLICIT_KEY, templates.implicit
    data = prompt_data(
        templates.system_prompt, joined, turns.has_plain_system, reasoning_effort, metadata
    )
    wrapped = _wrap(key, source, data, tools, subject=f"conversation ({_name_all(messages)})")
    return GoRendering(wrapped.text, (*turns.notices(), *wrapped.notices))


def render_completion(templates: GoTemplates, prompt: str) -> GoRendering:
    key = "template.completion" if templates.completion else _IMPLICIT_KEY
    source = templates.completion or templates.implicit
    return _wrap(
        key, source, prompt_data(templates.system_prompt, prompt), (), subject="request's prompt"
    )


def render_edit(templates: GoTemplates, text: str, instruction: str) -> GoRendering:
    key = "template.edit" if templates.edit else _IMPLICIT_KEY
    source = templates.edit or templates.implicit
    data = prompt_data(templates.system_prompt, text)

    def render(instruction: str) -> GoRendering:
        instructed = replace(data, fields={**data.fields, "Instruction": instruction})
        return _wrap(key, source, instructed, (), subject="request's input")

    rendered = render(instruction)
    if not instruction.strip() or render("").text != rendered.text:
        return rendered
    message = "The instruction is not in the prompt. Write {{.Instruction}} in template.edit."
    return GoRendering(rendered.text, (*rendered.notices, Notice(NoticeCode.MESSAGE_LOST, message)))


class _Renderer:
    """One template at work on one request, within one budget however many messages there are."""

    def __init__(self, source: str) -> None:
        self._template = parse(source)
        self._budget = RenderBudget()
        self._probe_budget = RenderBudget(
            self._budget.now
        )  # so that checking never alters a prompt

    def render(self, data: Struct) -> str:
        return self._template.render(data, self._budget)

    def loses_text(self, data: Struct, name: str, output: str) -> bool:
        text: str = data.fields[name]
        if not text.strip():
            return False
        other_text = "y" if text.lstrip()[0] in "xX" else "x"
        # The second probe finds a template that drops some texts and not others.
        return self.ignores(data, name, other_text, output) or (
            text not in output and self.ignores(data, name, "", output)
        )

    def ignores(self, data: Struct, name: str, stand_in: object, output: str) -> bool:
        """Whether the output stays the same with another value in this field.

        Searching the output for the value would miss an escaped one, and would find a short one
        in the template's own words.
        """
        probe = replace(data, fields={**data.fields, name: stand_in})
        try:
            return not output or self._template.render(probe, self._probe_budget) == output
        except GoTemplateError:
            return False


class _MessageRenderer:
    """The text of each message, through `chat_message` or else in plain form."""

    def __init__(
        self, templates: GoTemplates, messages: Sequence[Message], grammar_in_force: bool
    ) -> None:
        self.texts: list[str] = []
        self.has_plain_system = False
        self._messages = messages
        self._error: GoTemplateError | None = None
        self._failed: list[int] = []
        self._lost: dict[str, list[int]] = {"Content": [], "FunctionCall": []}
        try:
            renderer = _Renderer(templates.chat_message) if templates.chat_message else None
        except GoTemplateError as error:
            renderer, self._error, self._failed = None, error, list(range(len(messages)))
        for index, message in enumerate(messages):
            data = message_data(
                templates.system_prompt, templates.roles, messages, index, grammar_in_force
            )
            text = self._render(renderer, data, index) if renderer else None
            if text is None:
                self.texts.append(_plain_text(message, data.fields["Role"]))
                self.has_plain_system |= message.role == "system" and bool(message.content)
            elif text:
                self.texts.append(text)

    def _render(self, renderer: _Renderer, data: Struct, index: int) -> str | None:
        try:
            text = renderer.render(data)
        except GoTemplateError as error:
            self._error = self._error or error
            self._failed.append(index)
            return None
        if renderer.loses_text(data, "Content", text):
            self._lost["Content"].append(index)
        if calls := self._messages[index].tool_calls:
            others = [ToolCall(call.id, call.name + "x", '{"x":0}') for call in calls]
            if renderer.ignores(data, "FunctionCall", calls_data(others), text):
                self._lost["FunctionCall"].append(index)
        return text

    def notices(self) -> Iterator[Notice]:
        if self._failed:
            yield Notice(
                NoticeCode.TEMPLATE_FAILED,
                f"template.chat_message failed ({self._error}), so the plain form was used for "
                f"{_name(self._messages, self._failed)}. Fix that template.",
                key="template.chat_message",
            )
        for name, what in (("Content", "text"), ("FunctionCall", "tool calls")):
            if indexes := self._lost[name]:
                yield Notice(
                    NoticeCode.MESSAGE_LOST,
                    f"template.chat_message left the {what} of {_name(self._messages, indexes)} "
                    f"out of the prompt. Make it write .{name} there.",
                    key="template.chat_message",
                )


def _wrap(key: str, source: str, data: Struct, tools: Sequence[Tool], subject: str) -> GoRendering:
    text: str = data.fields["Input"]
    if not source:
        return GoRendering(text)
    try:
        if tools:
            data = replace(data, fields={**data.fields, "Functions": list(map(tool_data, tools))})
        renderer = _Renderer(source)
        output = renderer.render(data)
    except GoTemplateError as error:
        message = f"{key} failed ({error}), so the prompt was sent without it. Fix that template."
        return GoRendering(text, (Notice(NoticeCode.TEMPLATE_FAILED, message),))
    if renderer.loses_text(data, "Input", output):
        message = f"{key} left out the {subject}. Make it write {{{{.Input}}}}."
        return GoRendering(output, (Notice(NoticeCode.MESSAGE_LOST, message),))
    return GoRendering(output)


def _plain_text(message: Message, label: str) -> str:
    lines = [label + message.content] if message.content else []
    if message.tool_calls:
        calls = to_json(calls_data(message.tool_calls))
        lines.append(f"{label} {calls}" if label else calls)
    return "\n".join(lines)


def _name(messages: Sequence[Message], indexes: Sequence[int]) -> str:
    named = ", ".join(f"messages[{i}] ({messages[i].role})" for i in indexes[:_MAX_MESSAGES_NAMED])
    num_more = len(indexes) - _MAX_MESSAGES_NAMED
    return f"{named} and {num_more} more" if num_more > 0 else named


def _name_all(messages: Sequence[Message]) -> str:
    return _name(messages, range(len(messages)))
