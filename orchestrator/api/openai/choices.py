"""The shape of one choice, in a chat and in a completion."""

from orchestrator.api.common.replies import logprob_json, token_text
from orchestrator.api.http.bodies import Json
from orchestrator.api.openai.replies import ChunkWriter
from orchestrator.events import (
    CallStarted,
    CallText,
    FinishReason,
    Logprob,
    Part,
    Reasoning,
    Text,
)


class ChatChunkWriter(ChunkWriter):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, model: str, *, legacy_calls: bool) -> None:
        super().__init__(model)
        self._legacy_calls = legacy_calls  # the request had `functions`, and gets `function_call`

    def opening(self) -> Json:
        return {"delta": {"role": "assistant", "content": ""}}

    def delta(self, part: Part | None) -> Json:
        match part:
            case Text():
                return {"delta": {"content": part.text}}
            case Reasoning():
                return {"delta": _reasoning(part.text)}
            case CallStarted():
                return {"delta": self._calls([{"index": part.index, **_call(part, "")}])}
            case CallText():
                more = {"index": part.index, "function": {"arguments": part.text}}
                return {"delta": self._calls([more])}
            case _:
                return {"delta": {}}

    def collected(self, parts: list[Part]) -> Json:
        message: Json = {"role": "assistant", "content": _joined(parts, Text), "refusal": None}
        if reasoning := _joined(parts, Reasoning):
            message |= _reasoning(reasoning)
        calls = [part for part in parts if isinstance(part, CallStarted)]
        arguments: list[list[str]] = [[] for _ in calls]
        for part in parts:
            if isinstance(part, CallText):
                arguments[part.index].append(part.text)
        if calls:
            message["content"] = message["content"] or None
            message |= self._calls([_call(call, "".join(arguments[call.index])) for call in calls])
        return {"message": message}

    def logprobs(self, entries: list[Logprob]) -> Json:
        return {"content": [logprob_json(entry.chance) for entry in entries], "refusal": None}

    def reason(self, reason: FinishReason) -> str:
        return (
            "function_call" if self._legacy_calls and reason == FinishReason.TOOL_CALLS else reason
        )

    def _calls(self, calls: list[Json]) -> Json:
        return (
            {"function_call": calls[0]["function"]} if self._legacy_calls else {"tool_calls": calls}
        )


class CompletionChunkWriter(ChunkWriter):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def opening(self) -> None:
        return None

    def delta(self, part: Part | None) -> Json:
        return {"text": part.text if isinstance(part, Text) else ""}

    def collected(self, parts: list[Part]) -> Json:
        return {"text": _joined(parts, Text)}

    def logprobs(self, entries: list[Logprob]) -> Json:
        tokens = [entry.chance for entry in entries]
        return {
            "tokens": [token_text(token) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": [
                {token_text(other): other.logprob for other in (*token.top, token)}
                for token in tokens
            ],
            "text_offset": [entry.offset for entry in entries],
        }


def _joined(parts: list[Part], kind: type[Text | Reasoning]) -> str:
    return "".join(part.text for part in parts if isinstance(part, kind))


def _reasoning(text: str) -> Json:
    return {"reasoning_content": text, "reasoning": text}  # clients are split between the two


def _call(call: CallStarted, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}
