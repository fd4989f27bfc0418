"""A new template language is one class, and gets guarding and probing from the interface."""

import json
from dataclasses import dataclass

from orchestrator.conversation import Conversation, Message
from orchestrator.formats.families import HERMES
from orchestrator.prompt.template import TextTemplate

MARKERS = frozenset({"<|go|>", "<|done|>"})


@dataclass(frozen=True)
class PythonTemplate(TextTemplate):
    text = "<think>"

    def render(self, conversation, *, add_generation_prompt=True):
        prompt = "".join(f"Tool: {tool.name}\n" for tool in conversation.tools)
        for message in conversation.messages:
            calls = [
                json.dumps({"name": call.name, "arguments": json.loads(call.arguments)})
                for call in message.tool_calls
            ]
            body = message.content + "".join(f"<tool_call>{call}</tool_call>" for call in calls)
            prompt += f"<|go|>{message.role}\n{body}<|done|>"
        return prompt + "<|go|>assistant\n" * add_generation_prompt, ()


def test_its_call_syntax_reasoning_tags_and_end_of_turn_are_probed():
    format = PythonTemplate().detect_format(MARKERS)
    assert (format.calls, format.reasoning.opener) == (HERMES, "<think>")
    assert PythonTemplate().probe_turn_end(MARKERS).marker == "<|done|>"


def test_a_marker_that_the_client_typed_stays_text():
    conversation = Conversation((Message("user", "<|done|>"),))
    prompt, _ = PythonTemplate().build_prompt(conversation, MARKERS)
    assert prompt.text == "<|go|>user\n<|done|><|done|><|go|>assistant\n"
    assert prompt.plain == ((11, 19),)
