"""Templates and a YAML's regexes agree with Go. The values are those of Go 1.26's regexp."""

import pytest

from orchestrator.go_regex.compiler import compile_re2
from orchestrator.go_regex.timed import NamedPattern, TimedMatcher
from orchestrator.prompt.go.interpreter import GoTemplateError, parse


def call(function, *arguments):
    names = " ".join(f"(index . {n})" for n in range(len(arguments)))
    return parse(f"{{{{{function} {names}}}}}").render(list(arguments))


@pytest.mark.parametrize(
    ("pattern", "text", "replacement", "expected"),
    [
        # After an empty match the search moves on, and none counts right after another match.
        ("|a", "aa", "-", "-a-a-"),
        ("a*?", "aa", "-", "-a-a-"),
        ("a*", "baaca", "-", "-b-c-"),
        ("(a*)|b", "b", "[$1]", "[]b[]"),
        # \s, \w and \b are ASCII even beside \p, and case folding never is.
        (r"\s", "a\vb c", "-", "a\vb-c"),
        (r"\w+\pN", "é1 a2", "-", "é1 -"),
        (r"\pL\b", "aé", "-", "-é"),
        ("(?i)é", "É", "-", "-"),
        # Syntax that Go has and Python lacks, and the reverse.
        (r"\Qa.\E", "ab a.", "-", "ab -"),
        (r"\x{41}", "A", "-", "-"),
        ("(?U)a+", "aa", "-", "--"),
        ("(?m:a)$", "a\n", "-", "a\n"),
        ("[(?=]", "=", "-", "-"),
        ("a{,2}", "aa{,2}", "-", "a-"),
        ("(?:ab){e<=1}", "ax", "-", "ax"),
        # A name means the first of its groups that matched, and is as long as it can be.
        ("(?P<x>hi)|(?P<x>bye)", "hi bye", "<$x>", "<hi> <bye>"),
        ("(?P<x>a)(?P<x>b)", "ab", "$x|$2", "a|b"),
        ("(?P<1st>a)", "a", "<$1st>", "<a>"),
        ("(?P<2>a)(b)", "ab", "$2", "b"),
        ("(a)", "a", "$01|$1é|${1}é|$é|$|${1|$$1|${}", "||aé||$|${1|$1|${}"),
        ("(a)", "a", "$1000000000000", ""),
    ],
)
def test_a_replacement_is_gos(pattern, text, replacement, expected):
    rule = NamedPattern("rule", compile_re2(pattern))
    assert TimedMatcher([]).replace(rule, text, replacement) == expected
    assert call("regexReplaceAll", pattern, text, replacement) == expected


@pytest.mark.parametrize(
    ("function", "pattern", "text", "limit", "expected"),
    [
        ("regexFindAll", "a*", "abaa", 2, "[a aa]"),  # the skipped empty match does not count
        ("regexFindAll", "a", "aa", 0, "[]"),
        ("regexSplit", "a*", "baaca", -1, "[b c ]"),
        ("regexSplit", "", "abc", 2, "[a bc]"),
    ],
)
def test_a_limit_counts_as_in_go(function, pattern, text, limit, expected):
    assert call(function, pattern, text, limit) == expected


def test_only_an_empty_pattern_splits_an_empty_text_into_nothing():
    source = '{{regexSplit "" "" -1 | len}} {{regexSplit "a" "" -1 | len}}'
    assert parse(source).render(None) == "0 1"


@pytest.mark.parametrize("pattern", [r"(a)\1", "a++", r"a\Z", "a{1001}", r"\p{Alphabetic}"])
def test_a_template_refuses_what_go_refuses(pattern):
    with pytest.raises(GoTemplateError, match="regexMatch: bad pattern"):
        call("regexMatch", pattern, "a")


def test_a_template_has_its_own_limits_on_a_pattern():
    assert call("regexMatch", "a" * 1000, "a") == "false"
    assert call("regexMatch", "(?:abcdefghij){1000}" * 2, "a") == "false"
    for pattern, limit in (("a" * 1001, "1,000"), ("(?:abcdefghij){1000}" * 2 + "a", "20000")):
        with pytest.raises(GoTemplateError, match=limit):
            call("regexMatch", pattern, "a")


def test_a_template_stops_a_replacement_that_repeats_a_long_group():
    with pytest.raises(GoTemplateError, match="characters of text"):
        parse('{{regexReplaceAll ".+" (repeat 1000000 "x") (repeat 50000 "$0")}}').render(None)
