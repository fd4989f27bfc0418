"""The retired names of `orchestrator.api` still do their work."""

import pytest

from orchestrator.api.anthropic.requests import CountBody, MessagesToolChoice
from orchestrator.api.common.ignored import IgnoredFields
from orchestrator.api.openai.chat_request import Function
from orchestrator.conversation import Tool

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_an_offer_of_chat_functions_still_makes_a_request():
    from orchestrator.api.agent_body import Offer, allowed_choice, named_choice

    body = CountBody(model="m", messages=[{"role": "user", "content": "Hi"}])

    def translated(choice):
        offer = Offer([Function(name="a"), Function(name="b")], choice, parallel=True)
        request = body.conversation_request([], offer, "", None, IgnoredFields())
        return request.prompts[0].tools, request.demands.must_call, request.demands.parallel_calls

    assert translated("auto") == ((Tool("a"), Tool("b")), False, True)
    assert translated(named_choice("b")) == ((Tool("b"),), True, False)
    assert translated(allowed_choice("required", ["a"])) == ((Tool("a"),), True, True)
    assert translated(MessagesToolChoice(type="none").to_choice()) == ((), False, True)


def test_localais_text_routes_still_include_edits():
    from orchestrator.api.localai.text import text_routes

    paths = [route.path for route in text_routes(service=None).routes]

    assert paths == ["/v1/tokenize", "/v1/detokenize", "/v1/edits"]
