"""The public chat templates, and conversations to put through them."""

import json
import re
from itertools import count

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.prompt.jinja.template import JinjaTemplate
from tests.support.shared_data import shared

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
TEMPLATES = {
    path.stem: JinjaTemplate(path.read_text(), TOKENS)
    for path in sorted(shared("chat-templates").glob("*.jinja"))
}
# It assigns to an assistant message's keys, which Jinja forbids, in transformers too.
UNUSABLE = "MiroThinker"
USABLE = [name for name in TEMPLATES if name != UNUSABLE]

CITY = {"city": {"type": "string", "description": "A city"}}
WEATHER = Tool(
    "get_weather", "Tells the weather", {"type": "object", "properties": CITY, "required": ["city"]}
)
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "n": "narrator"}


def markers_of(template):
    found = re.findall(r"<[|｜][^<>\s]+>|</?[a-z_:]+\|?>|\[/?[A-Z_]{4,}\]", template.source)
    return frozenset([*found, *TOKENS.values()])


def texts_of(conversation):
    """The words that `converse` put in texts and arguments."""
    return re.findall(r"Word\d+x", repr(conversation))


def converse(shape, **options):
    """A letter to a message, each with a word of its own. Beside ROLES: c a call, p two calls,
    x text and a call, r reasoning, text and a call, t a result, f a legacy result, e no text.
    """
    numbers, open_ids, messages = count(), [], []

    def word():
        return f"Word{next(numbers)}x"

    def call():
        open_ids.append(f"call_number_{next(numbers)}")
        return ToolCall(open_ids[-1], WEATHER.name, json.dumps({"city": word()}))

    for letter in shape:
        if letter in ROLES:
            messages.append(Message(ROLES[letter], word()))
        elif letter == "t":
            answers = open_ids.pop(0) if open_ids else "call_unknown"
            messages.append(Message("tool", word(), tool_call_id=answers))
        elif letter == "f":
            messages.append(Message("function", word(), name=WEATHER.name))
        elif letter == "e":
            messages.append(Message("assistant"))
        else:
            open_ids.clear()
            calls = (call(), call()) if letter == "p" else (call(),)
            text, thought = word() if letter in "xr" else "", "Pondering" if letter == "r" else ""
            messages.append(Message("assistant", text, reasoning=thought, tool_calls=calls))
    return Conversation(tuple(messages), **options)
