import pytest

from orchestrator.go_regex.compiler import BadPattern, compile_re2


@pytest.mark.parametrize(
    ("pattern", "text", "found"),
    [
        ("a$", "a\n", None),
        ("(?m)^b$", "a\nb\nc", "b"),
        (r"\Aa|b\z", "ca b", "b"),
        (".+", "a\rb\nc", "a\rb"),
        ("(?s).+", "a\nb", "a\nb"),
        # Perl classes and word edges are ASCII.
        (r"\w+", "éab_1é", "ab_1"),
        (r"\d", "٣4", "4"),
        (r"\s+", "\v\xa0 \t", " \t"),
        (r"[\W]+", "aé-b", "é-"),
        (r"\bb\b", "ébé", "b"),
        (r"\Bb.", "b1 ab2", "b2"),
        (r"\pL+", "1é中2", "é中"),
        (r"\p{Greek}+", "aβγ", "βγ"),
        (r"\P{^Lu}\p{^L}", "a1É2", "É2"),
        (r"[^\pL\d]+", "é1-٣a", "-٣"),
        (r"\P{Any}", "a", None),
        ("[[:alpha:]]+", "[:éab]", "ab"),
        ("[[:^digit:][:space:]]+", "1a\v2", "a\v"),
        (r"\Qa.*\E+", "ab a.**", "a.**"),
        (r"\Q(a", "(a", "(a"),
        (r"\x{41}\x42\103\0\_\v", "ABC\0_\v", "ABC\0_\v"),
        ("(?U)a+", "aa", "a"),
        ("(?U)a+?", "aa", "aa"),
        # Flags run from where they stand to the end of their group.
        ("a(?i)b", "AB aB", "aB"),
        ("(a(?i)b)c", "aBC aBc", "aBc"),
        ("a(?i)b|c", "C", "C"),
        ("(?i)a(?-i:b)c", "ABC AbC", "AbC"),
        ("(?i)k", "\u212a", "\u212a"),
        ("(?i)[^k]", "K\u212ax", "x"),
        ("(?i)ß", "ss ẞ", "ẞ"),
        ("(?i)i", "İı", None),
        # What other dialects take for syntax is text.
        ("a{,2}", "aa{,2}", "a{,2}"),
        ("a{02}", "aa{02}", "a{02}"),
        ("(?:ab){e<=1}", "ax ab{e<=1}", "ab{e<=1}"),
        ("[a&&b]+", "a&b", "a&b"),
        ("[a||b~~c]+", "|~", "|~"),
        ("[+--b]+", "a,-b", ",-b"),
        ("[[a]b]", "ab [b]", "[b]"),
        ("[]a-]+", "b]-a", "]-a"),
        ("a #b", "a #b", "a #b"),
        ("a{2,3}", "aaaa", "aaa"),
        ("(a{10}){100}", "a" * 1001, "a" * 1000),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_finds_what_go_finds(pattern, text, found):
    match = compile_re2(pattern).search(text)
    assert (match and match[0]) == found


def test_groups_keep_their_numbers_and_names():
    match = compile_re2("(?P<one>a)(?:b)(?<two>c)(?P<3>d)(?P<one>e)").search("abcde")
    assert match.groups() == ("a", "c", "d", "e")
    assert match.groupdict() == {"one": "a", "two": "c"}


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("ab(c", "missing `)` for the group at character 3"),
        ("a)", "unexpected `)`"),
        ("[a", "missing `]`"),
        ("[]", "missing `]`"),
        ("[z-a]", "backward range `z-a`"),
        ("*a", "nothing for `*` to repeat"),
        ("a++", "double repeat `++`"),
        ("a{2,1}", "backward repeat"),
        ("a\\", "unfinished escape"),
        (r"a\Z", r"bad escape `\Z`"),
        (r"[\b]", r"bad escape `\b`"),
        (r"\x{110000}", "beyond Unicode"),
        (r"\p{Klingon}", r"unknown class `\p{Klingon}`"),
        ("[[:vowel:]]", "unknown class `[:vowel:]`"),
        ("(?x)a", "unknown kind of group"),
        ("(?R)", "unknown kind of group"),
        ("a(?!bc)", "no lookaround"),
        (r"(a)\1", "no backreferences"),
        ("a{1001}", "repeat count over 1000"),
        ("a{1," + "9" * 4500 + "}", "repeat count over 1000"),
        ("((a{100}){100}){100}", "multiply to over 1000"),
        ("a{1000}" * 6, "expand to 6000 elements"),
        ("a" * 5001, "5001 characters"),
        ("(" * 5000, "nested over 50 deep"),
        ("a" + "*(?i)" * 900, "nested over 50 deep"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_pattern_is_refused_with_its_cause(pattern, cause):
    with pytest.raises(BadPattern) as refusal:
        compile_re2(pattern)
    assert cause in str(refusal.value)


def test_the_deepest_pattern_allowed_compiles():
    assert compile_re2("(x|y" * 50 + r"\b" + ")?" * 50).search("yyx")[0] == "yyx"


@pytest.mark.timeout(20)
def test_a_long_literal_is_prepared_quickly():
    assert compile_re2("a" * 5000).search("b" * 9000 + "a" * 5000).span() == (9000, 14_000)
