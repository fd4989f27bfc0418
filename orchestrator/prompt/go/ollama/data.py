"""The data that Ollama's templates see. Its names, their order and its JSON are Ollama's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.conversation import Message, Tool, ToolCall
from orchestrator.prompt.go.interpreter import NilSlice, Struct, as_decoded_json, to_json
from orchestrator.prompt.go.interpreter.printing import show
from orchestrator.prompt.go.interpreter.values import SpelledMap, SpelledSlice, Spelling, Value

_TYPESCRIPT_TYPES = {
    **{name: name for name in ("string", "number", "boolean", "null")},
    "integer": "number",
    "array": "any[]",
    "object": "Record<string, any>",
}


def message_data(message: Message) -> Struct:
    calls = [_call(index, call) for index, call in enumerate(message.tool_calls)]
    fields = {
        "Role": message.role,
        "Content": message.content,
        "Thinking": message.reasoning,
        "Images": NilSlice(),  # their places are in the content
        "ToolCalls": calls or NilSlice(),
        "ToolName": message.name if message.role == "tool" else "",
        "ToolCallID": message.tool_call_id,
    }
    return Struct("Message", fields)


def tools_data(tools: Sequence[Tool]) -> SpelledSlice:
    items = list(map(_tool, tools))
    return SpelledSlice(items, _as_json(items or NilSlice()))


def _call(index: int, call: ToolCall) -> Struct:
    arguments = as_decoded_json(json.loads(call.arguments))
    function = {
        "Index": index,
        "Name": call.name,
        "Arguments": SpelledMap(arguments, _as_json(arguments)),
    }
    return Struct("ToolCall", {"ID": call.id, "Function": Struct("ToolCallFunction", function)})


def _tool(tool: Tool) -> Struct:
    schema = as_decoded_json(tool.parameters)
    parameters = _json_struct(
        "ToolFunctionParameters",
        always=("Type", "Properties"),
        Type=schema.get("type") or "",
        Defs=schema.get("$defs"),
        Items=schema.get("items"),
        Required=_list(schema.get("required")),
        Properties=_properties(schema, keeps_order=False),
    )
    function = _json_struct(
        "ToolFunction",
        always=("Name", "Parameters"),
        Name=tool.name,
        Description=tool.description,
        Parameters=parameters,
    )
    return _json_struct("Tool", Type="function", Items=None, Function=function)


def _properties(schema: Mapping[str, Any], *, keeps_order: bool) -> SpelledMap:
    if not isinstance(given := schema.get("properties"), Mapping):
        return SpelledMap({}, _as_json(None))
    properties = {name: _property(each) for name, each in given.items()}
    return SpelledMap(properties, _as_json(Struct("", properties) if keeps_order else properties))


def _property(given: object) -> Struct:
    schema = given if isinstance(given, Mapping) else {}
    kind = schema.get("type")
    types = [kind] if isinstance(kind, str) else _list(kind)
    one_or_all = types[0] if len(types) == 1 else types
    alternatives = list(map(_property, _list(schema.get("anyOf"))))
    plain = _json_struct(
        "ToolProperty",
        AnyOf=alternatives,
        Type=SpelledSlice(types, Spelling(show(one_or_all or ""), to_json(one_or_all))),
        Items=schema.get("items"),
        Description=schema.get("description") or "",
        Enum=_list(schema.get("enum")),
        Properties=_properties(schema, keeps_order=True),
        Required=_list(schema.get("required")),
    )
    names = [each.fields["ToTypeScriptType"] for each in alternatives] or [
        _TYPESCRIPT_TYPES.get(str(name), "any") for name in types
    ]
    fields = {**plain.fields, "ToTypeScriptType": " | ".join(names) or "any"}
    return Struct(plain.name, fields, spelling=plain.spelling)


def _json_struct(type_name: str, always: Sequence[str] = (), **fields: Value) -> Struct:
    """It prints as JSON, which has the fields that are set and those named in `always`."""
    members = {
        "$defs" if name == "Defs" else name[0].lower() + name[1:]: value
        for name, value in fields.items()
        if name in always or _is_set(name, value)
    }
    return Struct(type_name, fields, spelling=_as_json(Struct(type_name, members)))


def _is_set(name: str, value: Value) -> bool:
    if isinstance(value, SpelledMap):
        return value.spelling.json != "null"
    return value is not None if name in ("Defs", "Items") else bool(value)


def _as_json(value: Value) -> Spelling:
    text = to_json(value)
    return Spelling(text, text)


def _list(value: object) -> list[Value]:
    return value if isinstance(value, list) else NilSlice()
