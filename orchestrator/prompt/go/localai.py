"""Builds a prompt from a model's Go templates as LocalAI does, and says what went wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.conversation import Message, Tool, ToolCall
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.go.interpreter import (
    GoTemplateError,
    NilSlice,
    RenderBudget,
    StringMap,
    Struct,
    as_decoded_json,
    parse,
    to_json,
)

_IMPLICIT_KEY = "<model file>.tmpl"
_CALLING_ROLE = "assistant_function_call"
_MAX_MESSAGES_NAMED = 5


@dataclass(frozen=True)
class GoTemplates:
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
    data = _prompt_data(templates, joined, turns.has_plain_system, reasoning_effort, metadata)
    wrapped = _wrap(key, source, data, tools, subject=f"conversation ({_name_all(messages)})")
    return GoRendering(wrapped.text, (*turns.notices(), *wrapped.notices))


def render_completion(templates: GoTemplates, prompt: str) -> GoRendering:
    key = "template.completion" if templates.completion else _IMPLICIT_KEY
    source = templates.completion or templates.implicit
    return _wrap(key, source, _prompt_data(templates, prompt), (), subject="request's prompt")


def render_edit(templates: GoTemplates, text: str, instruction: str) -> GoRendering:
    key = "template.edit" if templates.edit else _IMPLICIT_KEY
    source = templates.edit or templates.implicit
    data = _prompt_data(templates, text)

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
            data = _message_data(templates, messages, index, grammar_in_force)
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
            if renderer.ignores(data, "FunctionCall", _calls_data(others), text):
                self._lost["FunctionCall"].append(index)
        return text

    def notices(self) -> Iterator[Notice]:
        if self._failed:
            yield Notice(
                NoticeCode.TEMPLATE_FAILED,
                f"template.chat_message failed ({self._error}), so the plain form was used for "
                f"{_name(self._messages, self._failed)}. Fix that template.",
            )
        for name, what in (("Content", "text"), ("FunctionCall", "tool calls")):
            if indexes := self._lost[name]:
                yield Notice(
                    NoticeCode.MESSAGE_LOST,
                    f"template.chat_message left the {what} of {_name(self._messages, indexes)} "
                    f"out of the prompt. Make it write .{name} there.",
                )


def _wrap(key: str, source: str, data: Struct, tools: Sequence[Tool], subject: str) -> GoRendering:
    text: str = data.fields["Input"]
    if not source:
        return GoRendering(text)
    try:
        if tools:
            data = replace(data, fields={**data.fields, "Functions": list(map(_tool_data, tools))})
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
        calls = to_json(_calls_data(message.tool_calls))
        lines.append(f"{label} {calls}" if label else calls)
    return "\n".join(lines)


def _name(messages: Sequence[Message], indexes: Sequence[int]) -> str:
    named = ", ".join(f"messages[{i}] ({messages[i].role})" for i in indexes[:_MAX_MESSAGES_NAMED])
    num_more = len(indexes) - _MAX_MESSAGES_NAMED
    return f"{named} and {num_more} more" if num_more > 0 else named


def _name_all(messages: Sequence[Message]) -> str:
    return _name(messages, range(len(messages)))


# What templates see. The names, their order and the JSON keys are LocalAI's.


def _prompt_data(
    templates: GoTemplates,
    text: str,
    has_plain_system: bool = False,
    reasoning_effort: str = "",
    metadata: Mapping[str, str] | None = None,
) -> Struct:
    fields = {
        "SystemPrompt": templates.system_prompt,
        "SuppressSystemPrompt": has_plain_system,
        "Input": text,
        "Instruction": "",
        "Functions": NilSlice(),
        "MessageIndex": 0,
        "ReasoningEffort": reasoning_effort,
        "Metadata": StringMap(metadata or {}),
    }
    return Struct("PromptTemplateData", fields)


def _message_data(
    templates: GoTemplates, messages: Sequence[Message], index: int, grammar_in_force: bool
) -> Struct:
    message = messages[index]
    role = message.role
    if role == "assistant" and message.tool_calls and templates.roles.get(_CALLING_ROLE):
        role = _CALLING_ROLE
    is_last = index == len(messages) - 1
    fields = {
        "SystemPrompt": templates.system_prompt,
        "Role": templates.roles.get(role, ""),
        "RoleName": role,
        "FunctionName": message.name,
        "Content": message.content,
        "MessageIndex": index,
        "Function": grammar_in_force and is_last,
        "FunctionCall": _calls_data(message.tool_calls) or None,
        "LastMessage": is_last,
    }
    return Struct("ChatMessageTemplateData", fields)


def _calls_data(calls: Sequence[ToolCall]) -> list[Struct]:
    return [
        _json_struct(
            "ToolCall",
            Index=0,
            ID=call.id,
            Type="function",
            FunctionCall=_json_struct("FunctionCall", Name=call.name, Arguments=call.arguments),
        )
        for call in calls
    ]


def _tool_data(tool: Tool) -> Struct:
    return _json_struct(
        "Function",
        Name=tool.name,
        Description=tool.description,
        Strict=tool.strict,
        Parameters=as_decoded_json(tool.parameters),
    )


def _json_struct(type_name: str, **fields: object) -> Struct:
    json_keys = {name: "function" if name == "FunctionCall" else name.lower() for name in fields}
    return Struct(type_name, fields, json_keys)
