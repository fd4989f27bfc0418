"""The errors that are for opencode alone. tests/agents shows what it does at them."""

import pytest

from tests.clients.agent import MESSAGES, RESPONSES
from tests.support.server import CHAT

OPENCODE = {"user-agent": "opencode/1.19.5 ai-sdk/provider-utils/4.0.0"}


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
@pytest.mark.parametrize(
    ("system", "user", "headers", "code"),
    [
        (600, 1, OPENCODE, "context_too_small"),
        (400, 200, OPENCODE, "context_too_small"),
        (100, 600, OPENCODE, "context_length_exceeded"),
        (600, 1, {}, "context_length_exceeded"),
    ],
)
def test_it_is_told_to_compact_only_if_that_can_help(
    server, talker, path, system, user, headers, code
):
    messages = [
        {"role": "system", "content": "s" * system},
        {"role": "user", "content": "u" * user},
    ]
    body = {"model": talker, "max_tokens": 9, "stream": True}
    body["input" if path == RESPONSES else "messages"] = messages

    response = server.http.post(path, json=body, headers=headers)

    assert (response.status_code, response.json()["error"]["code"]) == (400, code)
