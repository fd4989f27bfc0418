"""Reads recorded HTTP responses, whole or streamed, once the clock has stopped."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import httptools

from bench.errors import BenchError

Json = dict[str, Any]
Piece = tuple[float, bytes]  # when it arrived, and what


@dataclass(frozen=True)
class Reply:
    sent_at: float
    ended_at: float
    text: str
    text_times: list[float]
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0


@dataclass
class Response:
    """The HTTP parser's listener. Each piece of the body keeps its time of arrival."""

    now: float = 0.0
    streamed: bool = False
    in_json_lines: bool = False  # as Ollama streams
    body: list[Piece] = field(default_factory=list)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self.in_json_lines = value.startswith(b"application/x-ndjson")
            self.streamed = self.in_json_lines or value.startswith(b"text/event-stream")

    def on_body(self, data: bytes) -> None:
        self.body.append((self.now, data))

    def whole_body(self) -> bytes:
        return b"".join(data for _, data in self.body)

    def messages(self) -> Iterator[tuple[float, Json]]:
        """Each JSON object, with the time at which it was complete."""
        for arrived, data in self._events() if self.streamed else [(self.now, self.whole_body())]:
            try:
                message = json.loads(data)
            except ValueError:
                raise BenchError(f"the reply is not JSON: {data[:200]!r}") from None
            if "error" in message:
                raise BenchError(f"the reply broke off: {_cause(data)}")
            yield arrived, message

    def texts(self) -> list[tuple[float, str]]:
        key = "delta" if self.streamed and not self.in_json_lines else "message"
        return [
            (arrived, text)
            for arrived, message in self.messages()
            for choice in message.get("choices", [message])
            if (text := choice.get(key, {}).get("content"))
        ]

    def _events(self) -> Iterator[Piece]:
        unfinished = b""
        for arrived, data in self.body:
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in lines:
                name, _, value = line.partition(b":")
                if self.in_json_lines:
                    yield arrived, line
                elif name == b"data" and value.strip() != b"[DONE]":
                    yield arrived, value


def read_response(pieces: Sequence[Piece]) -> Response:
    """As much of a successful response as has arrived."""
    if not pieces:
        raise BenchError("the server hung up without a reply")
    response = Response()
    parser = httptools.HttpResponseParser(response)
    try:
        for arrived, data in pieces:
            response.now = arrived
            parser.feed_data(data)
    except httptools.HttpParserError as error:
        raise BenchError(f"the reply is not HTTP: {error}") from None
    if (status := parser.get_status_code()) != 200:
        raise BenchError(f"HTTP {status}: {_cause(response.whole_body())}")
    return response


def read_reply(sent_at: float, pieces: Sequence[Piece]) -> Reply:
    response = read_response(pieces)
    usages = [usage for _, message in response.messages() if (usage := _usage(message))]
    if not usages or not usages[-1].get("completion_tokens"):
        raise BenchError("the reply ended without a count of its tokens in `usage`")
    texts = response.texts()
    return Reply(
        sent_at=sent_at,
        ended_at=response.body[-1][0],
        text="".join(text for _, text in texts),
        text_times=[arrived for arrived, _ in texts],
        prompt_tokens=usages[-1]["prompt_tokens"],
        completion_tokens=usages[-1]["completion_tokens"],
        cached_tokens=(usages[-1].get("prompt_tokens_details") or {}).get("cached_tokens", 0),
    )


def _usage(message: Json) -> Json | None:
    if "eval_count" not in message:
        return message.get("usage")
    return {
        "prompt_tokens": message["prompt_eval_count"],
        "completion_tokens": message["eval_count"],
    }


def _cause(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return body[:200].decode(errors="replace")
