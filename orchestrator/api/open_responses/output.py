"""Each kind of output item, and the events that lie between its `added` and its `done`."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from orchestrator.api.common.blocks import arguments_object
from orchestrator.api.common.replies import JsonEvents
from orchestrator.api.http.bodies import Json
from orchestrator.api.http.encoding import EncodedArray
from orchestrator.api.open_responses.items import pack_reasoning
from orchestrator.api.open_responses.tools import ToolOrigin, free_text


class OutputItem(ABC):
    """Its events lack `response.` before their type, and their place in the stream."""

    id_prefix: ClassVar[str]

    def __init__(self) -> None:
        self.id = f"{self.id_prefix}_{secrets.token_hex(16)}"

    @abstractmethod
    def fields(self, text: str | None) -> Json:
        """`text` is None until the item is done."""

    def opening(self) -> JsonEvents:
        return iter(())

    @abstractmethod
    def delta(self, text: str) -> JsonEvents: ...

    def empty_delta(self) -> JsonEvents:
        return self.delta("")

    @abstractmethod
    def closing(self, text: str) -> JsonEvents: ...


class MessageItem(OutputItem):
    id_prefix = "msg"

    def __init__(self) -> None:
        super().__init__()
        self._logprobs = EncodedArray()

    def fields(self, text: str | None) -> Json:
        content = [] if text is None else [self._part(text)]
        return {"type": "message", "role": "assistant", "content": content}

    def opening(self) -> JsonEvents:
        yield _in_content("content_part.added", part=self._part(""))

    def delta(self, text: str) -> JsonEvents:
        yield _in_content("output_text.delta", delta=text, logprobs=[])

    def weighed(self, logprobs: list[Json]) -> JsonEvents:
        for logprob in logprobs:
            self._logprobs.append(logprob)
        yield _in_content("output_text.delta", delta="", logprobs=logprobs)

    def closing(self, text: str) -> JsonEvents:
        yield _in_content("output_text.done", text=text, logprobs=self._logprobs)
        yield _in_content("content_part.done", part=self._part(text))

    def _part(self, text: str) -> Json:
        logprobs = self._logprobs.copy()
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}


class ReasoningItem(OutputItem):
    """Clients that ask for a summary show nothing else, so they get the reasoning as that."""

    id_prefix = "rs"

    def __init__(self, *, as_summary: bool, packed: bool) -> None:
        super().__init__()
        self._packed = packed
        self._key, self._part_type, self._part_event, self._text_event = (
            ("summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text")
            if as_summary
            else ("content", "reasoning_text", "content_part", "reasoning_text")
        )

    def fields(self, text: str | None) -> Json:
        fields: Json = {"type": "reasoning", "summary": [], "content": []}
        if text is not None:
            fields[self._key] = [self._part(text)]
            if self._packed:
                fields["encrypted_content"] = pack_reasoning(text)
        return fields

    def opening(self) -> JsonEvents:
        yield self._event(f"{self._part_event}.added", part=self._part(""))

    def delta(self, text: str) -> JsonEvents:
        yield self._event(f"{self._text_event}.delta", delta=text)

    def closing(self, text: str) -> JsonEvents:
        yield self._event(f"{self._text_event}.done", text=text)
        yield self._event(f"{self._part_event}.done", part=self._part(text))

    def _part(self, text: str) -> Json:
        return {"type": self._part_type, "text": text}

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, f"{self._key}_index": 0, **fields}


class FunctionCallItem(OutputItem):
    id_prefix = "fc"

    def __init__(self, call_id: str, origin: ToolOrigin) -> None:
        super().__init__()
        self._call = {"call_id": call_id, "name": origin.name}
        if origin.namespace:
            self._call["namespace"] = origin.namespace

    def fields(self, text: str | None) -> Json:
        return {"type": "function_call", **self._call, "arguments": text or ""}

    def delta(self, text: str) -> JsonEvents:
        yield {"type": "function_call_arguments.delta", "delta": text}

    def closing(self, text: str) -> JsonEvents:
        name = self._call["name"]
        yield {"type": "function_call_arguments.done", "name": name, "arguments": text}


class CustomCallItem(FunctionCallItem):
    """The model writes its input inside JSON, so that comes in one piece, at the end."""

    id_prefix = "ctc"

    def fields(self, text: str | None) -> Json:
        return {"type": "custom_tool_call", **self._call, "input": free_text(text or "")}

    def delta(self, text: str) -> JsonEvents:
        return iter(())

    def empty_delta(self) -> JsonEvents:
        yield {"type": "custom_tool_call_input.delta", "delta": ""}

    def closing(self, text: str) -> JsonEvents:
        given = free_text(text)
        yield {"type": "custom_tool_call_input.delta", "delta": given}
        yield {"type": "custom_tool_call_input.done", "input": given}


class ToolSearchCallItem(OutputItem):
    """A search that the client runs. The API has no events for the growth of its arguments."""

    id_prefix = "tsc"

    def __init__(self, call_id: str) -> None:
        super().__init__()
        self._call = {"type": "tool_search_call", "call_id": call_id, "execution": "client"}

    def fields(self, text: str | None) -> Json:
        return self._call | {"arguments": arguments_object(text or "")}

    def delta(self, text: str) -> JsonEvents:
        return iter(())

    def closing(self, text: str) -> JsonEvents:
        return iter(())


def _in_content(kind: str, **fields: object) -> Json:
    return {"type": kind, "content_index": 0, **fields}
