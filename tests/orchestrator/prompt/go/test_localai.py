import json
from functools import cache

import pytest

from gallery.yaml_reader import load_yaml
from orchestrator.conversation import Message, Tool, ToolCall
from orchestrator.prompt.go.localai import (
    GoRendering,
    GoTemplates,
    answer_tool,
    render_chat,
    render_completion,
    render_edit,
)
from tests.support.shared_data import shared

CALL = ToolCall("c1", "roll", "{}")
CALL_JSON = '[{"index":0,"id":"c1","type":"function","function":{"name":"roll","arguments":"{}"}}]'
HELLO = [Message("user", "Hello")]


@cache
def gallery_config(name):
    entry = load_yaml(shared(f"localai/gallery/{name}").read_text(), name).data
    return load_yaml(entry["config_file"], name).data


def render_case(case):
    config = gallery_config(case["config"])
    template, function = config.get("template", {}), config.get("function", {})
    templates = GoTemplates(
        **{key: template.get(key, "") for key in ("chat", "chat_message", "function")},
        roles=config.get("roles", {}),
        separator=template.get("join_chat_messages_by_character", "\n"),
    )
    messages = [
        Message(
            message["role"],
            message["content"] or "",
            message.get("name", ""),
            tool_calls=tuple(
                ToolCall(call["id"], **call["function"]) for call in message.get("tool_calls", ())
            ),
        )
        for message in case["messages"]
    ]
    tools = [Tool(**tool["function"]) for tool in case.get("tools", ())]
    grammar_in_force = bool(tools) and not function.get("grammar", {}).get("disable")
    if grammar_in_force and not function.get("disable_no_action"):
        tools.append(answer_tool())
    return render_chat(templates, messages, tools, grammar_in_force=grammar_in_force)


def codes(rendered):
    return [notice.code for notice in rendered.notices]


def test_gallery_prompts_are_localais_and_losses_are_reported():
    cases = json.loads(shared("localai/prompt-cases.json").read_text())
    assert len(cases) == 172
    for case in cases:
        rendered = render_case(case)
        assert rendered.text == case["expected"], case["config"]
        assert ("template_failed" in codes(rendered)) == ("template_error" in case), case["config"]
        # Each of these shows up unescaped wherever a gallery template writes the message.
        signs = ["terse", "who are you", "two lines", "when useful", "weather in", "rain"]
        sent = json.dumps(case["messages"])
        is_lost = any(sign in sent and sign not in rendered.text for sign in signs) or (
            "tool_calls" in sent and '"Oslo' not in rendered.text
        )
        assert ("message_lost" in codes(rendered)) == is_lost, (case["config"], rendered)


def test_without_templates_messages_are_joined():
    messages = [Message("system", "Hi"), Message("user"), Message("assistant", tool_calls=(CALL,))]
    assert render_chat(GoTemplates(), messages) == GoRendering(f"Hi\n\n{CALL_JSON}")


def test_labels_come_from_roles():
    templates = GoTemplates(roles={"user": "U:", "assistant_function_call": "F:"}, separator="|")
    messages = [*HELLO, Message("assistant", "Wait", tool_calls=(CALL,))]
    assert render_chat(templates, messages).text == f"U:Hello|F:Wait\nF: {CALL_JSON}"


def test_a_label_may_come_straight_from_yaml():
    roles = load_yaml("user: Ada", "roles").data
    templates = GoTemplates(chat_message="{{upper .Role}} {{.Content}}", roles=roles)
    assert render_chat(templates, HELLO) == GoRendering("ADA Hello")


def test_which_template_wraps_the_text():
    full = GoTemplates("C{{.Input}}", "", "P{{.Input}}", "F{{.Input}}", "I{{.Input}}")
    implicit = GoTemplates(implicit="I{{.Input}}")
    assert render_chat(full, HELLO).text == "CHello"
    assert render_chat(full, HELLO, [Tool("roll")]).text == "FHello"
    assert render_chat(implicit, HELLO, [Tool("roll")]).text == "IHello"
    assert render_chat(GoTemplates(completion="P{{.Input}}"), HELLO).text == "Hello"
    assert [render_completion(t, "x").text for t in (full, implicit)] == ["Px", "Ix"]


def test_templates_see_the_request():
    templates = GoTemplates(
        chat="{{.Input}} {{.SystemPrompt}} {{.ReasoningEffort}} {{.Metadata.k}} "
        "{{range .Functions}}{{kindOf .Parameters.n}}{{end}}",
        chat_message="{{.MessageIndex}}{{.Content}}:{{.LastMessage}},{{.Function}}",
        system_prompt="sys",
    )
    rendered = render_chat(
        templates,
        HELLO * 2,
        [Tool("roll", parameters={"n": 1})],
        grammar_in_force=True,
        reasoning_effort="low",
        metadata={"k": "v"},
    )
    assert rendered == GoRendering("0Hello:false,false\n1Hello:true,true sys low v float64")


@pytest.mark.parametrize(("chat_message", "expected"), [("", "true"), ("{{.Content}}", "false")])
def test_only_a_plain_system_message_suppresses_the_system_prompt(chat_message, expected):
    templates = GoTemplates("{{.SuppressSystemPrompt}}", chat_message)
    assert render_chat(templates, [Message("system", "Hi")]).text == expected


@pytest.mark.parametrize("source", ["\n{{.Nope}}", "\n{{nope}}"])
@pytest.mark.parametrize("key", ["chat", "chat_message", "function"])
def test_a_failed_template_falls_back_and_is_named(key, source):
    rendered = render_chat(GoTemplates(**{key: source}), HELLO * 2, [Tool("roll")])
    assert (rendered.text, codes(rendered)) == ("Hello\nHello", ["template_failed"])
    assert rendered.notices[0].message.startswith(f"template.{key} failed (line 2: ")


@pytest.mark.parametrize(
    "source",
    [
        '{{if eq .RoleName "user"}}{{.Content}}{{end}}',
        '<{{.RoleName}}>{{if eq .RoleName "user"}}{{.Content}}{{end}}',
        '<>{{if ne .Content "tool"}}{{.Content}}{{end}}',
        '{{if eq .RoleName "user"}}{{.Content}}{{else}}{{now}}{{end}}',
    ],
)
def test_a_dropped_message_is_named(source):
    rendered = render_chat(GoTemplates(chat_message=source), [*HELLO, Message("tool", "tool")])
    assert codes(rendered) == ["message_lost"]
    assert "chat_message left the text of messages[1] (tool) out" in rendered.notices[0].message


def test_dropped_tool_calls_are_named():
    message = Message("assistant", "Wait", tool_calls=(CALL,))
    (notice,) = render_chat(GoTemplates(chat_message="{{.Content}}"), [message]).notices
    assert "the tool calls of messages[0] (assistant)" in notice.message


def test_a_dropped_input_is_reported():
    chat = render_chat(GoTemplates(chat="missing-file"), HELLO)
    completion = render_completion(GoTemplates(implicit="x"), "x")
    assert (chat.text, codes(chat), codes(completion)) == ("missing-file", *[["message_lost"]] * 2)
    assert "template.chat left out the conversation (messages[0] (user))" in chat.notices[0].message
    assert ".tmpl" in completion.notices[0].message


@pytest.mark.parametrize("function", ["toJson", "trim", "upper", "quote", "html", "trunc 4"])
@pytest.mark.parametrize("text", [' <a> "é"\n', "x", "X", " x ", "y", " \n"])
def test_escaping_or_trimming_is_no_loss(function, text):
    templates = GoTemplates(f"{{{{{function} .Input}}}}", f"{{{{{function} .Content}}}}")
    assert render_chat(templates, [Message("user", text)]).notices == ()


def test_a_long_conversation_renders_whole():
    messages = [Message("user", f"{number:05}" * 1000) for number in range(1000)]
    rendered = render_chat(GoTemplates("{{.Input}}!", "{{toJson .Content}}"), messages)
    assert rendered == GoRendering("\n".join(f'"{m.content}"' for m in messages) + "!")


@pytest.mark.timeout(20)
def test_a_runaway_template_is_paid_for_once_and_reported_once():
    rendered = render_chat(GoTemplates(chat_message="{{range 1000000000}}{{end}}"), HELLO * 1000)
    assert (rendered.text, codes(rendered)) == ("\n".join(["Hello"] * 1000), ["template_failed"])
    assert "and 995 more" in rendered.notices[0].message


@pytest.mark.parametrize(
    ("templates", "text", "expected"),
    [
        (GoTemplates(edit="{{.Instruction}}: {{.Input}}", implicit="x"), "Fix: teh", []),
        (GoTemplates(implicit="Q: {{.Input}}"), "Q: teh", ["message_lost"]),
        (GoTemplates(completion="Q: {{.Input}}"), "teh", ["message_lost"]),
    ],
)
def test_an_edit_says_if_its_instruction_is_lost(templates, text, expected):
    rendered = render_edit(templates, "teh", "Fix")

    assert (rendered.text, codes(rendered)) == (text, expected)
