import json
import random
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest

from orchestrator.prompt.go.interpreter import (
    GoTemplateError,
    RenderBudget,
    StringMap,
    Struct,
    parse,
)
from orchestrator.prompt.go.interpreter.functions import FUNCTIONS
from tests.support.shared_data import shared

NOW = datetime(2024, 3, 9, 14, 5, 7, 120000, timezone(timedelta(hours=1), "CET"))
DATA = {
    "S": "héllo",
    "L": [1, 2, 3],
    "M": {"a": 1},
    "Nil": None,
    "Tags": StringMap(a="b"),
    "P": Struct("Point", {"Y": 2, "X": 1.0}, {"Y": "y"}),
}


def render(source):
    return parse(source).render(DATA, RenderBudget(NOW))


def test_output_is_what_go_gives():
    cases = json.loads(shared("localai/go-template-cases.json").read_text())
    outputs = {}
    for case in cases:
        with suppress(GoTemplateError):
            outputs[case["name"]] = parse(case["template"]).render(case["data"])
    assert len(cases) == 127
    assert outputs == {case["name"]: case["expected"] for case in cases if "error" not in case}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{range 3}}{{.}}{{end}}|{{range $i := 0}}x{{else}}none{{end}}", "012|none"),
        ("{{with .Nil}}a{{else with .S}}{{.}}{{else}}c{{end}}", "héllo"),
        ("{{$x := 1}}{{with $x := add1 $x}}{{$x}}{{end}}{{$x}}", "21"),
        ("{{$i := 9}}{{range $i = .L}}{{end}}{{$i}}", "3"),
        ("{{if false}}" + "{{else if false}}" * 500 + "{{else}}z{{end}}", "z"),
        (r'{{toJson "\b\f"}} {{"\xc3\xa9\101"}} {{010}}', r'"\b\f" éA 8'),
        ('{{.P}} {{printf "%+v" .P}} {{toJson .P}}', '{2 1} {Y:2 X:1} {"y":2,"X":1}'),
        ('{{.Tags.z}}|{{index .Tags "z"}}|{{.M.__class__}}', "<no value>||<no value>"),
        ('{{printf "%[2]q %[1]s %s %*d" "a" "b" 3 7}}', '"b" a b   7'),
        ('{{printf "%+d %05d %#x %c %T %.2s" 1 -2 255 233 1.5 .S}}', "+1 -0002 0xff é float64 hé"),
        (
            '{{printf "%02d %e %.3g %s" .L 1.5 2.346e9 nil}}',
            "[01 02 03] 1.500000e+00 2.35e+09 %!s(<nil>)",
        ),
        (
            '{{upper "aß"}} {{trunc 2 .S}} {{abbrev 5 "abcdefg"}} {{js "<\'"}}',
            r"Aß h ab... \u003C\'",
        ),
        (
            "{{uniq (list 1 1.5 1 true)}} {{without .L 2}} {{has true .L}}",
            "[1 1.5 true] [1 3] false",
        ),
        ("{{concat .L (reverse .L) | initial}} {{untilStep 6 0 -2}}", "[1 2 3 3 2] [6 4 2]"),
        ('{{merge (dict "a" 5) (dict "a" 6 "b" 7)}} {{dig "M" "z" "no" .}}', "map[a:5 b:7] no"),
        ("{{add 9223372036854775807 1}} {{div 7 -2}} {{ceil 1.2}}", "-9223372036854775808 -3 2"),
        (
            '{{now | date "Mon, 02 Jan 2006 3:04:05.000PM MST"}}',
            "Sat, 09 Mar 2024 2:05:07.120PM CET",
        ),
        ('{{now.UTC.Format "2006-01-02T15:04Z07:00"}} {{now.Year}}', "2024-03-09T13:05Z 2024"),
        ('{{now | dateModify "-24h" | htmlDate}} {{dateInZone "15" 0 "UTC"}}', "2024-03-08 00"),
        (r'{{regexMatch "a$" "a\n"}} {{regexReplaceAll "a*" "baac" "-"}}', "false -b-c-"),
        (
            '{{regexSplit " +" "a  b c" 2 | toJson}} {{regexFindAll `\\w+` .S -1}}',
            '["a","b c"] [h llo]',
        ),
    ],
    ids=lambda text: text[:40],
)
def test_renders(source, expected):
    assert render(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n{{/*\n*/ -}}\n{{frob}}", "line 4: function 'frob' is not defined"),
        ('{{env "HOME"}}', "line 1: function 'env' is not defined"),
        ("\n{{if .S}}\n\n", "line 2: this if lacks its {{end}}"),
        ("{{`\n`}}\n{{.P.Z}}", "line 3: Point has no field Z (it has Y, X)"),
        ("{{.P.fields}}", "line 1: Point has no field fields (it has Y, X)"),
        ("{{.S.__class__}}", "line 1: string has no field __class__"),
        ("{{now.tzinfo}}", "line 1: time.Time has no field tzinfo"),
        ("{{.Nil.X}}", "line 1: <nil> has no field X"),
        ("{{upper .L}}", "line 1: argument 1 of upper must be string, not []interface {}"),
        ("{{eq true 1}}", "line 1: eq: cannot compare bool with int"),
        ("{{range $i, $n := 2}}{{end}}", "line 1: range over an integer takes only one variable"),
    ],
)
def test_an_error_names_the_line_and_the_cause(source, message):
    with pytest.raises(GoTemplateError) as caught:
        render(source)
    assert str(caught.value) == message


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "source",
    [
        "{{range 1000000000}}{{end}}",
        "{{range 1000000000}}" + "x" * 1000 + "{{end}}",
        "{{until 1000000000}}",
        '{{repeat 1000000000000 "x"}}',
        '{{indent 1000000000000 "x"}}',
        '{{printf "%999999999999d" 1}}',
        '{{printf "%.*f" 999999999999 1.5}}',
        '{{printf (repeat 100000 "%[1]s") (repeat 100000 "x")}}',
        '{{$s := repeat 1000000 "x"}}{{replace "x" $s $s}}',
        '{{join (repeat 1000000 "x") (until 10000)}}',
        '{{$s := "x"}}{{range 99}}{{$s = print $s $s}}{{end}}',
        "{{$l := .L}}{{range 99}}{{$l = concat $l $l}}{{end}}",
        "{{$l := .L}}{{range 60}}{{$l = list $l $l}}{{end}}{{toJson $l}}",
        '{{set .M "self" .M}}',
        '{{define "a"}}{{template "a"}}{{end}}{{template "a"}}',
        '{{regexMatch "((a{999}){999}){999}" "a"}}',
        '{{regexMatch "^(a|aa)+$" (print (repeat 80 "a") "b")}}',
        '{{$s := repeat 100000 "x"}}{{regexReplaceAll "x" $s $s}}',
        "{{" + "(" * 5000 + "1" + ")" * 5000 + "}}",
        "{{if 1}}" * 5000,
        "x" * 200_001,
    ],
    ids=lambda source: source[:50],
)
def test_a_runaway_template_is_stopped(source):
    with pytest.raises(GoTemplateError, match=r"^line 1: .*limit"):
        render(source)


def test_limits_grow_with_the_data():
    text = "<" * 5_000_000
    assert len(parse("{{trim . | toJson}}").render(text)) == 6 * len(text) + 2
    assert parse("{{range .}}{{add1 .}}{{end}}").render([0] * 40_000) == "1" * 40_000


def test_data_is_neither_changed_nor_any_python_object():
    assert render('{{set .M "b" 2}}') == "map[a:1 b:2]"
    assert DATA["M"] == {"a": 1}
    with pytest.raises(GoTemplateError, match="a Python module cannot"):
        parse("{{.m.loads}}").render({"m": json})


def test_a_source_is_parsed_once():
    assert parse("{{.S}}") is parse("{{.S}}")


def test_any_template_renders_or_fails_with_a_line():
    rng = random.Random(1)
    values = [*(f".{name}" for name in DATA), ".", "now", "nil", "true", "0", "-1", "2", "1e308"]
    values += ["9223372036854775807", '""', '"("', '"%*.*[1]v%"', '"UTC"', '"\\ud800"', "(list)"]
    pieces = ["{{", "{{", "}}", "}}", "{{- ", " -}}", "if ", "range ", "else", "end", "(", ")", "|"]
    pieces += ["$x", ":=", ",", " ", '"', "'", "/*", "*/", "define ", "block ", "and ", *values]
    sources = ["".join(rng.choices(pieces, k=rng.randint(1, 12))) for _ in range(3000)]
    for name in FUNCTIONS:
        for _ in range(60):
            sources.append(f"{{{{{name} {' '.join(rng.choices(values, k=rng.randint(0, 3)))}}}}}")
    lines = set()
    for source in sources:
        try:
            render(source)
        except GoTemplateError as error:
            lines.add(error.line)
    assert lines == {1}
