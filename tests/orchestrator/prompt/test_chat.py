import sys
from dataclasses import replace

import pytest

from orchestrator.conversation import Conversation, Message, ToolCall
from orchestrator.errors import InvalidRequest, TemplateRefused
from orchestrator.prompt.go.localai import GoTemplates
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.prompt.jinja.template import JinjaTemplate

HI = Message("user", "Hi")


def each(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


TURN = "({{ m.role }}:{{ m.content }})"
ANY_ROLE = each(TURN)
ALTERNATING = each(
    "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('Alternate!') }}"
    "{% endif %}" + TURN
)
FIRST_SYSTEM_ONLY = each("{% if m.role != 'system' or loop.first %}" + TURN + "{% endif %}")
ELSE_IS_MODEL = each("({{ 'user' if m.role == 'user' else 'model' }}:{{ m.content }})")
KNOWS_DEVELOPER = each("({{ 'dev' if m.role == 'developer' else m.role }}:{{ m.content }})")
WANTS_PARTS = each("({{ m.role }}:{% for part in m.content %}{{ part.text }}{% endfor %})")


def build(source, *messages, markers=frozenset(), own=frozenset(), **options):
    template = JinjaTemplate(source) if isinstance(source, str) else source
    return template.build_prompt(Conversation(messages, **options), markers, own)


@pytest.mark.parametrize(
    ("source", "roles", "expected", "is_adapted"),
    [
        (ANY_ROLE, "developer user", "(system:A)(user:B)", False),
        (KNOWS_DEVELOPER, "developer user", "(dev:A)(user:B)", False),
        (ANY_ROLE, "user user", "(user:A)(user:B)", False),
        (ANY_ROLE, "user function", "(user:A)(tool:B)", False),
        (ANY_ROLE, "critic", "(user:critic: A)", True),
        (WANTS_PARTS, "system user assistant", "(system:A)(user:B)(assistant:C)", False),
        (ALTERNATING, "user user", "(user:A\n\nB)", True),
        (ALTERNATING, "system user", "(user:A\n\nB)", True),
        (ALTERNATING, "assistant user", "(user:...)(assistant:A)(user:B)", True),
        (FIRST_SYSTEM_ONLY, "system system user", "(system:A\n\nB)(user:C)", True),
        (FIRST_SYSTEM_ONLY, "system user system", "(system:A)(user:B)(user:C)", True),
        (ELSE_IS_MODEL, "system user", "(user:A\n\nB)", True),
        (ELSE_IS_MODEL, "user tool", "(user:A)(user:Result of a tool:\nB)", True),
    ],
)
def test_messages_change_no_more_than_the_template_needs(source, roles, expected, is_adapted):
    prompt, notices = build(source, *map(Message, roles.split(), "ABC"))
    assert prompt.text == expected
    assert [notice.code for notice in notices] == ["messages_adapted"] * is_adapted


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{{ raise_exception('Never!') }}", "Never!"),
        ("{{ m.content[:50] }}", "leave the user text 'Long"),
        ("{{ m.content }}{{ m.content }}", "2 times"),
    ],
)
def test_what_no_rewrite_cures_is_refused_with_the_reason(body, reason):
    with pytest.raises(TemplateRefused, match=reason):
        build(each(body), Message("user", "Long " * 20))


def test_a_text_that_the_template_singles_out_still_arrives():
    source = each("{% if m.content != 'Hi' %}" + TURN + "{% endif %}")
    assert build(source, HI)[0].text == "(user:Hi)"


def test_escaping_and_changes_of_case_are_no_loss():
    source = each("{{ m.content | upper | e | tojson(true) }}")
    assert build(source, Message("user", "é<"))[0].text == '"\\u00c9&lt;"'


@pytest.mark.parametrize(
    ("arguments", "expected", "is_adapted"),
    [
        ('{"z":1,"a":"\\u00fc"}', '{"z": 1, "a": "ü"}', False),
        ("", "{}", False),
        ("[1]", '{"arguments": "[1]"}', True),
        ('{"cut": ', '{"arguments": "{\\"cut\\": "}', True),
    ],
)
def test_arguments_become_a_mapping(arguments, expected, is_adapted):
    source = each("{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}")
    calling = Message("assistant", tool_calls=(ToolCall("1", "f", arguments),))
    prompt, notices = build(source, HI, calling)
    assert prompt.text == f'Hi{{"name": "f", "arguments": {expected}}}'
    assert bool(notices) == is_adapted


def test_deeply_nested_arguments_arrive_as_text():
    arguments = '{"a":' * 600 + "1" + "}" * 600
    calling = Message("assistant", tool_calls=(ToolCall("1", "f", arguments),))
    assert build(ANY_ROLE, HI, calling)[0].text.count("a\\") == 600


def test_an_empty_final_message_is_continued_and_not_left_out():
    prompt, _ = build(ALTERNATING, HI, HI, Message("assistant"), continue_final=True)
    assert prompt.text == "(user:Hi\n\nHi)(assistant:"


def test_own_markers_are_markers_only_in_the_assistants_text():
    messages = Message("user", "<t>"), Message("assistant", "<t><e>")
    markers, own = frozenset({"<t>", "<e>"}), frozenset({"<t>"})
    prompt, _ = build(each("{{ m.content }}"), *messages, markers=markers, own=own)
    assert (prompt.text, prompt.plain) == ("<t><t><e>", ((0, 3), (6, 9)))


def test_earlier_reasoning_that_the_template_drops_is_no_loss():
    source = each("{{ m.content.split('</think>')[-1] }}")
    assert build(source, HI, Message("assistant", "<think>Hm</think>Yes"), HI)[0].text == "HiYesHi"


def test_a_go_template_continues_the_final_message():
    template = GoTemplates(chat="{{.Input}}<a>", chat_message="<{{.RoleName}}>{{trim .Content}}<e>")
    prompt, _ = build(template, HI, Message("assistant", "It is "), continue_final=True)
    assert prompt.text == "<user>Hi<e>\n<assistant>It is "


def test_only_an_assistant_message_can_be_continued():
    with pytest.raises(InvalidRequest, match="can be continued"):
        build(ANY_ROLE, HI, continue_final=True)


@pytest.mark.parametrize(
    ("effort", "variables", "expected"),
    [
        ("", {}, ",,,"),
        ("none", {}, "none,False,False,0"),
        ("high", {}, "high,True,True,"),
        ("none", {"enable_thinking": True}, "none,True,True,"),
        ("high", {"reasoning_effort": "low", "thinking_budget": 9}, "low,True,True,9"),
    ],
)
def test_effort_reaches_the_template_and_variables_win(effort, variables, expected):
    source = "{{ [reasoning_effort, enable_thinking, thinking, thinking_budget] | join(',') }}"
    prompt, _ = build(ANY_ROLE + source, HI, reasoning_effort=effort, template_variables=variables)
    assert prompt.text == "(user:Hi)" + expected


@pytest.mark.parametrize("name", ["messages", "tools", "bos_token", "raise_exception"])
def test_the_servers_variables_cannot_be_replaced(name):
    with pytest.raises(InvalidRequest, match=name):
        build(ANY_ROLE, HI, template_variables={name: ""})


def test_the_dialect_of_transformers_renders():
    body = "{% generation %}{{ m.content }}{% endgeneration %}{% break %}"
    assert build(each(body) + "{{ strftime_now('%%') }}", HI)[0].text == "Hi%"


@pytest.mark.parametrize("source", ["{% if %}", "{{ messages.__class__ }}"])
def test_a_broken_template_is_not_blamed_on_the_conversation(source):
    with pytest.raises(BrokenTemplate):
        build(source, HI)


def test_a_template_may_change_a_list_but_not_for_the_next_rendering():
    source = "{{ words.pop() }} {{ words.append('c') or words | join }}"
    template = JinjaTemplate(source + each("{{ m.content }}"), {"words": ["a", "b"]})
    for _ in range(2):
        prompt, _ = template.build_prompt(Conversation((HI,)), frozenset())
        assert prompt.text.startswith("b ac")


def test_turn_end_is_not_what_also_closes_the_text_before_a_call():
    calls = "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
    template = JinjaTemplate(each("{{ m.content }}<|part|>" + calls + "<|turn|>"))
    assert template.probe_turn_end(frozenset()).marker == "<|turn|>"


def test_turn_end_of_a_go_template_for_harmony_is_not_the_end_of_reasoning():
    template = GoTemplates(chat_message="<|start|>{{.RoleName}}<|message|>{{.Content}}<|end|>")
    harmony = frozenset({"<|channel|>", "<|end|>", "<|return|>"})
    assert template.probe_turn_end(harmony).marker == "<|return|>"
    assert template.probe_turn_end(frozenset({"<|end|>"})).marker == "<|end|>"


def test_work_grows_in_step_with_the_number_of_messages():
    calling = Message("assistant", "Wait", tool_calls=(ToolCall("1", "f", '{"a": 1}'),))
    exchange = (replace(HI, role="system"), HI, calling, Message("tool", "Ok", tool_call_id="1"))

    def count_calls(num_messages):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            build(ALTERNATING, *exchange * (num_messages // len(exchange)))
        finally:
            sys.setprofile(None)
        return len(events)

    build(ALTERNATING, HI)
    assert count_calls(200) < 11 * count_calls(20)
