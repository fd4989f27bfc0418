"""Programs that were written against the first release's prompt and reply functions."""

import asyncio
from dataclasses import replace

import pytest

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CALL = b'<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>'


def test_the_prompt_functions_give_what_they_gave():
    from orchestrator.prompt.chat import JinjaTemplate, build_chat_prompt, render_conversation
    from orchestrator.prompt.generic_tools import with_generic_tools
    from orchestrator.prompt.go_prompt import GoTemplates
    from orchestrator.prompt.grammar import build_grammar

    from orchestrator.conversation import Conversation, Demands, Message, Tool
    from orchestrator.prompt.format_probe import recognise_format, try_tools
    from orchestrator.prompt.turn_end import learn_turn_end

    template, hi = JinjaTemplate(CHATML), Conversation((Message("user", "Hi"),))
    text = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert build_chat_prompt(template, hi, frozenset())[0].text == text
    assert render_conversation(template=template, conversation=hi) == text
    assert learn_turn_end(template, frozenset()).marker == "<|im_end|>"
    assert (format := recognise_format(template)).generic
    assert "podium_probe" in try_tools(GoTemplates(chat="{{.Input}}{{toJson .Functions}}")).text
    assert build_grammar(format, "", [], Demands(), {}) == ""
    assert "<tool_call>" in build_grammar(format, "", [Tool("f")], Demands(), {})
    shown = with_generic_tools(replace(hi, tools=(Tool("f"),)), demands=Demands(must_call=True))
    assert shown.messages[0].content.endswith("Reply with a tool call.")


@pytest.mark.parametrize("by_function_block", [False, True])
def test_reply_rules_still_read_calls(by_function_block):
    from orchestrator.reply.call_patterns import CallPatterns
    from orchestrator.reply.configured_calls import CallReading
    from orchestrator.reply.reply import Reply, ReplyRules

    from orchestrator.conversation import Tool
    from orchestrator.events import CallText
    from orchestrator.formats.format import PLAIN

    reading = CallReading(CallPatterns()) if by_function_block else None
    rules = replace(ReplyRules(format=PLAIN, call_reading=reading), tools=(Tool("f"),))
    reply = Reply(0, rules)
    events = reply.feed(1, CALL) + reply.finish()
    assert "".join(event.text for event in events if isinstance(event, CallText)) == '{"a": 1}'
    assert rules.buffers == by_function_block


def test_a_plan_without_tokens_sends_the_messages(tmp_path):
    from orchestrator.service.profile import build_profile
    from orchestrator.service.rendering import Renderer
    from orchestrator.service.untokenized import ChatPrompt, plan_without_tokens

    from backends.protocol import worker_pb2 as pb
    from orchestrator.config.catalog import Catalog
    from orchestrator.config.settings import resolve_settings
    from orchestrator.conversation import Conversation, Demands, Message
    from orchestrator.request import Request
    from orchestrator.service.sandbox import Sandbox

    (tmp_path / "m.yaml").write_text("name: m\nparameters: {model: m.bin}\n")
    model, sandbox = Catalog(tmp_path).get("m"), Sandbox()
    facts = pb.ModelFacts(capabilities=[pb.CAPABILITY_GENERATE, pb.CAPABILITY_CHAT])
    request = Request("m", (Conversation((Message("user", "Hi"),)),))

    async def make_plan():
        renderer = Renderer(await build_profile(model, facts, sandbox), sandbox)
        plan = await plan_without_tokens(request, renderer, resolve_settings(model, {}))
        assert await renderer.grammar(plan.prompts[0].rendered, demands=Demands()) == ""
        await sandbox.close()
        return plan

    plan = asyncio.run(make_plan())
    assert plan.generate_request(plan.prompts[0], 0).chat.messages[0].content == "Hi"
    other = pb.Chat(messages=[pb.ChatMessage(content="Bye")])
    assert (
        plan.generate_request(ChatPrompt(plan.prompts[0].rendered, [], chat=other), 0).chat == other
    )
