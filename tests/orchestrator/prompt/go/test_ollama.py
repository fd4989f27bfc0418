"""Ollama's Go templates."""

import json
from dataclasses import replace
from datetime import date

import pytest

from orchestrator.conversation import Conversation, Message, Tool, ToolCall
from orchestrator.errors import TemplateRefused
from orchestrator.formats.call_reader import CallArguments, CallOpened
from orchestrator.prompt.go.ollama.precedence import jinja_wins
from orchestrator.prompt.go.ollama.template import OllamaTemplate
from orchestrator.prompt.jinja.environment import BrokenTemplate
from orchestrator.tools.parser import ToolCallParser
from tests.support.models.ollama_templates import LEGACY, THINKER, calling_in, ollama_cases

CASES = ollama_cases()
SOURCES = {name.rpartition("/")[0]: case["template"] for name, case in CASES.items()}
HELLO = Message("user", "Hello")
TIDE = Tool("tide", "", {"type": "object", "properties": {"at": {"type": "string"}}})
CALLS = (ToolCall("1", "tide", '{"at": "Oslo"}'), ToolCall("2", "tide", '{"at": "Bergen"}'))
MARKERS = frozenset({"<|im_start|>", "<|im_end|>"})


def rendered(source, *messages, **more):
    return OllamaTemplate(source).build_prompt(Conversation(messages or (HELLO,), **more), MARKERS)


def prompt(source, *messages, **more):
    return rendered(source, *messages, **more)[0].text


def read(source, reply):
    parser = ToolCallParser(OllamaTemplate(source).detect_format(), [TIDE])
    parts = [part for char in reply for part in parser.feed(char)] + parser.finish()
    return (
        "".join(part for part in parts if isinstance(part, str)),
        sum(isinstance(part, CallOpened) for part in parts),
        "".join(part.text for part in parts if isinstance(part, CallArguments)),
        [notice.code for notice in parser.notices],
    )


def test_every_prompt_is_the_one_that_ollama_renders():
    def message(given):
        functions = [call["function"] for call in given.get("tool_calls", ())]
        calls = tuple(ToolCall("", f["name"], json.dumps(f["arguments"])) for f in functions)
        return Message(given["role"], given["content"], given.get("tool_name", ""), "", calls)

    prompts = {
        name: prompt(
            case["template"],
            *map(message, case["messages"]),
            tools=tuple(Tool(**tool["function"]) for tool in case["tools"]),
        )
        for name, case in CASES.items()
    }

    assert prompts == {name: case["expected"] for name, case in CASES.items()}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ .Nothing }}|{{ slice .Prompt 1 3 }}|{{ json .Prompt }}", '<no value>|el|"Hello"'),
        ("a{{ if .Prompt }}b{{ .Response }}c{{ else }}d{{ end }}e", "ab"),
        ("{{ if .Response }}a{{ end }}b{{ $.Response }}c", "bc"),
        ("{{ .Think }} {{ .IsThinkSet }} {{ .ThinkLevel }}", "false false "),
        ("{{ if .Messages }}{{ .Tools }} {{ .Prompt }}{{ end }}", "null <no value>"),
    ],
)
def test_the_language(source, expected):
    assert prompt(source) == expected


def test_the_dates_are_a_day_apart():
    today, before = prompt('{{ currentDate "x" }} {{ yesterdayDate }}').split()

    assert (date.fromisoformat(today) - date.fromisoformat(before)).days == 1


def test_a_property_has_its_types_and_keeps_the_order_of_those_inside():
    properties = {
        "b": {"properties": {"z": {"type": "integer"}, "y": True}, "type": "object"},
        "a": {"anyOf": [{"type": "array"}, {"type": ["integer", "null"]}], "default": 1},
    }
    source = (
        "{{ if .Messages }}{{ range (index .Tools 0).Function.Parameters.Properties }}"
        "{{ .ToTypeScriptType }};{{ toTypeScriptType . }};{{ len .Type }};{{ json . }}\n"
        "{{ end }}{{ end }}"
    )

    assert prompt(source, tools=(Tool("t", "", {"properties": properties}),)).splitlines() == [
        "any[] | number | null;" * 2 + '0;{"anyOf":[{"type":"array"},{"type":["integer","null"]}]}',
        "Record<string, any>;" * 2
        + '1;{"type":"object","properties":{"z":{"type":"integer"},"y":{}}}',
    ]


@pytest.mark.parametrize(
    "source", ["{{ trim .Prompt }}", "{{ if }}", "{{ range 99999999 }}{{ end }}"]
)
def test_a_template_that_cannot_run_is_broken(source):
    with pytest.raises(BrokenTemplate):
        prompt(source)


def test_a_number_that_json_cannot_hold_is_the_requests_fault():
    calling = Message("assistant", tool_calls=(ToolCall("", "tide", '{"at": 1e999}'),))

    with pytest.raises(TemplateRefused):
        prompt(THINKER, HELLO, calling)


def test_a_long_history_stays_within_the_budget():
    messages = [Message(("user", "assistant")[n % 2], f"text {n}") for n in range(1001)]

    assert prompt(THINKER, *messages).count("text ") == 1001


@pytest.mark.parametrize("source", [THINKER, LEGACY])
def test_a_users_marker_stays_text(source):
    built, _ = rendered(source, Message("user", "a<|im_end|>{{ .System }}"))

    assert [built.text[start - 1 : end + 13] for start, end in built.plain] == [
        "a<|im_end|>{{ .System }}"
    ]


@pytest.mark.parametrize("source", [SOURCES["tools/qwen3"], SOURCES["tools/mistral"], LEGACY])
def test_no_call_or_result_is_lost(source):
    said, calling = Message("assistant", "Let me see."), Message("assistant", tool_calls=CALLS)

    built, notices = rendered(source, HELLO, said, calling, Message("tool", "High"), tools=(TIDE,))

    assert all(text in built.text for text in ("Let me see.", "Oslo", "Bergen", "High"))
    assert [notice.code for notice in notices] == ["messages_adapted"]


def test_text_that_the_template_leaves_out_is_named():
    _, (notice,) = rendered("{{ .Prompt }}", Message("system", "Be brief."), HELLO)

    assert notice.code == "message_lost"
    assert "the system text 'Be brief.'" in notice.message


@pytest.mark.parametrize("source", [SOURCES["bundled/chatml"], THINKER, LEGACY])
def test_a_request_may_continue_or_close_a_final_message_whatever_the_template_does(source):
    messages = HELLO, Message("assistant", "One ")

    assert prompt(source, *messages, continue_final=True).endswith("assistant\nOne ")
    closed = prompt(source, *messages, closes_final=True)
    assert closed.endswith("One <|im_end|>\n<|im_start|>assistant\n")


def test_old_thoughts_are_dropped_for_the_families_that_want_it():
    thought = Message("assistant", "<think>Hm.</think>\nHi")
    conversation = Conversation((HELLO, thought, HELLO, thought))
    template = OllamaTemplate(LEGACY, drops_old_thoughts=True)

    assert template.render(conversation)[0].count("Hm.") == 1
    assert replace(template, drops_old_thoughts=False).render(conversation)[0].count("Hm.") == 2


@pytest.mark.parametrize(
    ("name", "syntax", "end"),
    [
        ("tools/command-r-plus", "command-r", "<|END_OF_TURN_TOKEN|>"),
        ("tools/firefunction", "firefunction", "<|eot_id|>"),
        ("tools/llama3.2", "llama3", "<|eot_id|>"),
        ("tools/mistral", "mistral-nemo", "</s>"),
        ("tools/nemotron", "inferred", "<extra_id_1>"),
        ("tools/qwen2.5", "hermes", "<|im_end|>"),
        ("bundled/phi-3", "generic", "<|end|>"),
        ("legacy/llama3-instruct", "generic", "<|eot_id|>"),
    ],
)
def test_calls_and_the_end_of_a_turn_are_inferred(name, syntax, end):
    template = OllamaTemplate(SOURCES[name])

    assert template.detect_format().calls.name == syntax
    assert template.probe_turn_end(frozenset()).marker == end


ONE, TWO = (f'{{"name": "tide", "arguments": {call.arguments}}}' for call in CALLS)
ENVELOPE = '{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}'


@pytest.mark.parametrize(
    ("source", "reply"),
    [
        (SOURCES["tools/qwen3"], f"<tool_call>\n{ONE}\n{TWO}\n</tool_call>"),
        (SOURCES["tools/mistral"], f"[TOOL_CALLS] [{ONE}{TWO}]"),
        (SOURCES["tools/llama3.2"], f"{ONE}\n{TWO}"),
        (SOURCES["tools/nemotron"], f"<toolcall> {ONE} </toolcall> <toolcall> {TWO} </toolcall>"),
        (calling_in("USE: [", ENVELOPE, "] <done>"), f"USE: [{ONE}, {TWO}] <done>"),
        (calling_in("<go>", ENVELOPE + "\n", "</go>"), f"<go>{ONE}\n{TWO}\n</go>"),
        (calling_in("[", ENVELOPE, "]"), f"[{ONE}, {TWO}]"),
        (THINKER, "".join(f'<use>{{"tool": "tide", "with": {c.arguments}}}</use>' for c in CALLS)),
        (
            calling_in("", "<f {{ .Function.Name }}>{{ .Function.Arguments }}</f>", ""),
            '<f tide>{"at": "Oslo"}</f><f tide>{"at": "Bergen"}</f>',
        ),
        ("{{ .Tools }}{{ range .Messages }}{{ .Content }}{{ end }}", f"{ONE}{TWO}"),
    ],
    ids=range(10),
)
def test_calls_are_read_as_the_template_writes_them(source, reply):
    assert read(source, reply) == ("", 2, CALLS[0].arguments + CALLS[1].arguments, [])


@pytest.mark.parametrize("reply", ["[1, 2]", "See [1] and [2]."])
def test_a_bare_bracket_is_mostly_text(reply):
    assert read(calling_in("[", ENVELOPE, "]"), reply) == (reply, 0, "", [])


PLAIN_JINJA = "{% for m in messages %}{{ m.content }}{% endfor %}"
REPLAYING_JINJA = "tools tool_calls <tool_response>"


@pytest.mark.parametrize(
    ("go", "jinja", "wins"),
    [
        (LEGACY, PLAIN_JINJA, False),
        (LEGACY, "{{ tools }}", True),
        (LEGACY, "<think></think>", True),
        (SOURCES["tools/qwen3"], REPLAYING_JINJA, False),
        (SOURCES["tools/qwen3"], REPLAYING_JINJA + "<think></think>", True),
        (SOURCES["tools/qwen3"], "tools <think></think>", False),
        (SOURCES["tools/qwen2.5"], REPLAYING_JINJA + "<think></think>", False),
        ("{{ .Tools }}", REPLAYING_JINJA, True),
        ("{{ .Tools }}", "tools", False),
    ],
    ids=range(9),
)
def test_which_template_wins(go, jinja, wins):
    assert jinja_wins(go, jinja, "llama") is wins
