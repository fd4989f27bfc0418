import time

import pytest

from orchestrator.conversation import Tool
from orchestrator.formats.families import FUNCTION_TAG
from orchestrator.formats.syntax import CallSyntax, JsonCall
from orchestrator.go_regex import timed
from orchestrator.prompt.go.localai import answer_tool
from orchestrator.tools.function_block.parser import FunctionBlockParser, FunctionBlockRules
from orchestrator.tools.function_block.patterns import CallPatterns

TOOLS = [Tool("add", parameters={"properties": {"n": {"type": "integer"}}}), Tool("nop")]
ADD, NOP = ("add", '{"n": 1}'), ("nop", "{}")
ADD_JSON = '{"name": "add", "arguments": {"n": 1}}'
TAG = r"<function=(?P<name>\w+)>(?P<arguments>.*)</function>"
ARGUMENTS_FIRST = CallSyntax("json", JsonCall(arguments_first=True))
PYTHONIC = {"response_regex": (r"(?P<name>\w+)\((?P<arguments>.*?)\)",)}


def read(text, reading=None, tools=TOOLS, **patterns):
    """The same, whether the text comes whole or by the character."""
    outcomes = []
    for chunks in ([text], text):
        reader = FunctionBlockParser(reading or FunctionBlockRules(CallPatterns(**patterns)), tools)
        early = "".join(map(reader.feed, chunks))
        rest, calls = reader.finish(str)
        outcomes.append((early + rest, calls, [notice.code for notice in reader.notices]))
    assert outcomes[0] == outcomes[1]
    return outcomes[0]


@pytest.mark.parametrize(
    ("text", "patterns", "calls"),
    [
        (f"```json\n[{ADD_JSON}, {ADD_JSON}]", {}, [ADD, ADD]),
        (f'{{"broken": ] {ADD_JSON}', {}, [ADD]),
        ('{"arguments": {"s": "a\nb"}, "name": "add"}', {}, [("add", r'{"s": "a\nb"}')]),
        (r'{"name": "add", "arguments": {"s": "\ud83d"}}', {}, [("add", '{"s": "\ufffd"}')]),
        (r'[{"id": "1", "function": {"name": "add", "arguments": "{\"n\": 1}"}}]', {}, [ADD]),
        ('{"tool": "add", "with": {"n": 1}}', {"call_keys": ("tool", "with")}, [ADD]),
        (f"<tool_call>{ADD_JSON}</tool_call>", {}, [ADD]),
        ("<tool_call>\n<function=add>\n<parameter=n>\n1\n</parameter>\n</function>", {}, [ADD]),
        (f"{ADD_JSON}<o>{ADD_JSON}</o>", {"json_regex_match": ("<x>(.*)", "<o>(.*)</o>")}, [ADD]),
        (
            f"<tool_call>{ADD_JSON}</tool_call><tool_call>{ADD_JSON}",
            {"json_regex_match": ("<tool_call>(.*?)</tool_call>",)},
            [ADD, ADD],
        ),
        (
            '<function=add>{"n": 1}</function><function=nop>{}</function>',
            {"response_regex": (TAG,)},
            [ADD, NOP],
        ),
        (f"nop() {ADD_JSON}", PYTHONIC, [NOP]),
        (
            "add(n=1, m=2)",
            PYTHONIC | {"argument_regex": (r"(?P<k>\w)=(?P<v>\d)",), "argument_keys": ("k", "v")},
            [("add", '{"n": "1", "m": "2"}')],
        ),
        (
            "CALL add 1",
            {
                "replace_function_results": (
                    (r"CALL (?P<f>\w+) (\d)", '{"name": "${f}", "arguments": {"n": $2}}'),
                )
            },
            [ADD],
        ),
    ],
)
def test_calls_are_found(text, patterns, calls):
    assert read(text, **patterns) == ("", calls, [])


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ('{"name": "add"}', []),
        ('{"name": "other", "arguments": {}}', ["malformed_call"]),
        ("<tool_call>what?", ["malformed_call"]),
    ],
)
def test_what_is_no_call_stays_text(text, codes):
    assert read(text, replace_function_results=(("what", ""),)) == (text, [], codes)


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [("x*", "-", "-a-b-d-"), ("(x)", "$1$$${1}y$1y", "abx$xyd"), ("b", r"\1", r"a\1xd")],
)
def test_replacements_are_gos(pattern, value, expected):
    assert read("abxd", replace_llm_results=((pattern, value),)) == (expected, [], [])


def test_only_the_first_call_is_kept_if_the_request_allows_one():
    reading = FunctionBlockRules(CallPatterns(), parallel=False)

    assert read(ADD_JSON * 2, reading) == ("", [ADD], ["calls_dropped"])


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (ARGUMENTS_FIRST, r'{"arguments": {"message": "a\n\u00e9'),
        (CallSyntax("json"), r'{"name": "answer", "arguments": {"message": "a\né\u00'),
        (FUNCTION_TAG, r'<function=answer>{"message": "a\né'),
    ],
)
def test_an_unfinished_answer_is_its_words_so_far(syntax, text):
    reading = FunctionBlockRules(CallPatterns(), syntax, only_calls=True, answer_name="answer")

    assert read(text, reading, [*TOOLS, answer_tool()]) == ("a\né", [], [])


def test_an_answer_streams_and_a_call_may_follow_it():
    reading = FunctionBlockRules(
        CallPatterns(), ARGUMENTS_FIRST, only_calls=True, answer_name="answer"
    )
    tools, start = [*TOOLS, answer_tool()], r'[{"arguments": {"message": "\"\ud83d\ude00'

    assert FunctionBlockParser(reading, tools).feed(start) == '"😀'
    assert read(f'{start}"}}, "name": "answer"}}, {ADD_JSON}]', reading, tools) == (
        '"😀',
        [ADD],
        [],
    )


def test_without_regexes_the_text_before_a_call_streams():
    assert (
        FunctionBlockParser(FunctionBlockRules(CallPatterns()), TOOLS).feed("One sec. {")
        == "One sec."
    )
    assert read(f"One sec. {ADD_JSON}") == ("One sec.", [ADD], [])
    assert read("If a < b ") == ("If a < b ", [], [])


def test_an_unfinished_message_that_may_be_another_tools_is_no_answer():
    reading = FunctionBlockRules(
        CallPatterns(), ARGUMENTS_FIRST, only_calls=True, answer_name="answer"
    )
    text = '{"arguments": {"message": "Dear'

    assert read(text, reading, [answer_tool("mail"), answer_tool()]) == (text, [], ["call_cut"])


def test_regexes_that_cannot_work_are_named():
    patterns = CallPatterns(response_regex=("(?=a)", "(a)", TAG), json_regex_match=("a",))

    assert [problem[:2] for problem in patterns.problems] == [
        ("json_regex_match", 0),
        ("response_regex", 0),
        ("response_regex", 1),
    ]


def test_a_runaway_regex_is_skipped(monkeypatch):
    monkeypatch.setattr(timed, "TIME_LIMIT_S", 0.02)

    outcome = read("a" * 5000 + ADD_JSON, json_regex_match=("((a|aa)+a+a+)[bc]",))

    assert outcome == ("", [ADD], ["regex_timeout"])


def test_replacements_cannot_grow_a_reply_without_end():
    content, _, codes = read("a", replace_llm_results=(("(?s).+", "$0" * 1000),) * 5)

    assert (len(content), set(codes)) == (1_000_000, {"regex_too_large"})


@pytest.mark.parametrize("unit", ['{"a":', '{"a" ', "{", "<tool_call>"])
def test_a_reply_of_false_starts_is_read_quickly(unit):
    started = time.thread_time()

    assert read(unit * 3000)[:2] == (unit * 3000, [])
    assert time.thread_time() - started < 2


@pytest.mark.parametrize(
    ("text", "arguments", "code"),
    [
        ('{"name": "f", "arguments": {"y": NaN}}', ['{"y": null}'], "call_repaired"),
        (
            "<function=f>\n<parameter=a>\nx\n<parameter=b>\ny\n</parameter>\n</function>",
            ['{"a": "x", "b": "y"}'],
            "call_repaired",
        ),
        ("<function=f>\n</function>\n</tool_call>", ["{}"], "call_repaired"),
        ("[f(a=1)]", [], "malformed_call"),
    ],
)
def test_a_sloppy_call_is_repaired_or_flagged(text, arguments, code):
    parser = FunctionBlockParser(FunctionBlockRules(CallPatterns()), [Tool("f")])
    parser.feed(text)
    assert [call.arguments for call in parser.finish(str)[1]] == arguments
    assert [notice.code for notice in parser.notices] == [code]
