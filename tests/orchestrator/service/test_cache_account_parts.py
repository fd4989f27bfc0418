"""Finding a place in a prompt, and keeping the history of prompts within its bounds."""

import random
from array import array

import pytest

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.events import CacheAccount, PromptPlace
from orchestrator.service.text.cache_account import history
from orchestrator.service.text.cache_account.comparison import common_length
from orchestrator.service.text.cache_account.location import locate

CONVERSATION = Conversation(
    (
        Message("system", "\n Use read well."),
        Message("user", "a"),
        Message("assistant", reasoning="Look.", tool_calls=(ToolCall("1", "read", "{}"),)),
        Message("tool", "ok"),
        Message("assistant", "ok"),
    ),
    (Tool("read"), Tool("write")),
)
PADDING = "x" * 60
PROMPT = (
    f'<system>Use read well. Tools: {{"name": "read", "about": "Reads. {PADDING}"}} '
    '{"name": "write", "about": "Writes."}<user>a<assistant><think>Look.</think>'
    '<call>read {"path": "b"}<tool>ok<assistant><think></think>ok<assistant>'
)


@pytest.mark.parametrize(
    ("before", "place"),
    [
        ("<system>Use ", PromptPlace(0, "system", 6)),
        ('"about": "Re', PromptPlace(tool="read")),
        ('"about": "Wr', PromptPlace(tool="write")),
        ("<user>", PromptPlace(1, "user", 0)),
        ("<think>Lo", PromptPlace(2, "assistant")),
        ('"path": "', PromptPlace(2, "assistant")),
        ("<tool>o", PromptPlace(3, "tool", 1)),
        ("ok<assistant><th", PromptPlace(4, "assistant")),
        ("<think></think>o", PromptPlace(4, "assistant", 1)),
    ],
)
def test_a_place_is_traced_to_its_message_or_tool(before, place):
    assert locate(CONVERSATION, PROMPT, PROMPT.index(before) + len(before)) == place


def test_the_common_length_is_that_of_a_plain_comparison():
    for length in [*random.Random(0).sample(range(1000), 50), 0, 63, 64, 65, 192]:
        same = "a" * length
        for first, second in [(same, same), (same, same + "b"), (same + "b" * 99, same + "c")]:
            assert common_length(first, second) == common_length(second, first) == length


def test_the_history_forgets_the_oldest_prompts_of_the_idlest_key(monkeypatch):
    def prompt(name):
        return history.PastPrompt(
            name, None, "text", array("I"), 4, CacheAccount(0, 0, 0, {}, None)
        )

    monkeypatch.setattr(history, "MOST_BYTES", 3 * prompt("").size)
    monkeypatch.setattr(history, "MOST_PROMPTS", 2)
    prompts = history.PromptHistory()
    for name in ("a1", "a2", "b1", "b2", "b3"):
        prompts.add("model", name[0], prompt(name), None)

    kept = [past.request_id for key in "ab" for past in prompts.recent("model", key)]
    assert kept == ["a2", "b3", "b2"]
