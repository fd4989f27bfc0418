"""A scripted agent that thinks, asks for the weather, and answers once it has been told."""

import json
import re
from typing import Literal

import pydantic

from tests.support.models.puppet import byte_vocab
from tests.support.shared_data import chat_template

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
QUESTION = {"role": "user", "content": "Weather?"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
THOUGHT, PARIS, RESULT, ANSWER = "I should ask.", {"city": "Paris"}, "21 degrees", "It is warm."

# A puppet sees only the last token, so the template ends with a cue if the result reached it.
CUE = "{% if messages[-1].role == 'tool' and '21 degrees' in messages[-1].content %}~{% endif %}"


class City(pydantic.BaseModel):
    city: Literal["Paris"]


def add_agent(server, tool="weather", key="city", value="Paris"):
    rest = json.dumps(value, ensure_ascii=False)[1:] + "}"
    call = [f'\n{{"name": "{tool}", "arguments": ', f'{{"{key}": "', rest, "}\n"]
    answer = {"~": "It is", "It is": " warm.", " warm.": "<|endoftext|>"}
    thinking = ["<think>", "\nI should", " ask.\n", "</think>"]
    return server.add_puppet(
        [*thinking, "<tool_call>", *call, "</tool_call>"],
        vocab=byte_vocab().with_user_defined("<think>", "</think>", "<tool_call>", "</tool_call>"),
        template=chat_template("Qwen-Qwen3-0.6B") + CUE,
        # A grammar writes what it can foresee byte by byte, and the script goes on from there.
        after=answer | {'"': rest},
    )


def events_of(response):
    assert response.status_code == 200, response.text
    pairs = re.findall(r"^event: (.*)\ndata: (.*)\n\n", response.text, re.MULTILINE)
    events = [json.loads(data) for _, data in pairs]
    assert [name for name, _ in pairs] == [event["type"] for event in events]
    assert len(events) == response.text.count("\ndata: ")
    return events


def last_prompt(server):
    """The newest that a server with --debug has logged."""
    mark = server.http.get("/v1/models").headers["x-request-id"]
    server.wait_for_log(f"id={mark}")
    return re.findall(r"prompt after templating: (.*)", server.log)[-1]


def warned(reply):
    return {warning["code"]: warning["message"] for warning in reply["warnings"]}
