"""The data that LocalAI's templates see. Its names, their order and its JSON keys are LocalAI's."""

from collections.abc import Mapping, Sequence

from orchestrator.conversation import Message, Tool, ToolCall
from orchestrator.prompt.go.interpreter import NilSlice, StringMap, Struct, as_decoded_json

_CALLING_ROLE = "assistant_function_call"


def prompt_data(
    system_prompt: str,
    text: str,
    has_plain_system: bool = False,
    reasoning_effort: str = "",
    metadata: Mapping[str, str] | None = None,
) -> Struct:
    fields = {
        "SystemPrompt": system_prompt,
        "SuppressSystemPrompt": has_plain_system,
        "Input": text,
        "Instruction": "",
        "Functions": NilSlice(),
        "MessageIndex": 0,
        "ReasoningEffort": reasoning_effort,
        "Metadata": StringMap(metadata or {}),
    }
    return Struct("PromptTemplateData", fields)


def message_data(
    system_prompt: str,
    roles: Mapping[str, str],
    messages: Sequence[Message],
    index: int,
    grammar_in_force: bool,
) -> Struct:
    message = messages[index]
    role = message.role
    if role == "assistant" and message.tool_calls and roles.get(_CALLING_ROLE):
        role = _CALLING_ROLE
    is_last = index == len(messages) - 1
    fields = {
        "SystemPrompt": system_prompt,
        "Role": roles.get(role, ""),
        "RoleName": role,
        "FunctionName": message.name,
        "Content": message.content,
        "MessageIndex": index,
        "Function": grammar_in_force and is_last,
        "FunctionCall": calls_data(message.tool_calls) or None,
        "LastMessage": is_last,
    }
    return Struct("ChatMessageTemplateData", fields)


def calls_data(calls: Sequence[ToolCall]) -> list[Struct]:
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


def tool_data(tool: Tool) -> Struct:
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
