import random
import re

import pytest
import yaml

from orchestrator.go_regex import timed
from orchestrator.reply.edits import Edits
from tests.support.shared_data import shared

TOO_BIG_TO_STREAM = "y.{30}z|"  # an alternative that none of these texts matches
RUNAWAY = r"(?:a|aa|\w\w\w)+(?:a|aa)+[^a]"


def cutting(*patterns):
    return Edits(cutstrings=patterns)


def edit(edits, chunks):
    editor = edits.start()
    return "".join(map(editor.feed, chunks)) + editor.finish()


def chunkings(text):
    return [list(text), *([text[:cut], text[cut:]] for cut in range(len(text) + 1))]


@pytest.mark.parametrize(
    ("edits", "steps", "held"),
    [
        (Edits(), [(" a ", " a "), ("", "")], ""),
        (cutting("<s>"), [("a<", "a"), ("s>b<", "b"), ("x", "<x"), ("<s", "")], "<s"),
        (cutting("abc|b"), [("xab", "x"), ("x", "ax"), ("abc", ""), ("ab", "")], "a"),
        (cutting("(?s)<a>.*?</a>"), [("1<a>2\n", "1"), ("</a>3", "3"), ("<a>4", "")], "<a>4"),
        (cutting("<a>.*?</a>"), [("1<a>2", "1"), ("\n3", "<a>2\n3")], ""),
        (cutting("(?s)<a>.*</a>"), [("1<a>2</a>3", "1"), ("</a>4", "")], "4"),
        (cutting("^AI:"), [("A", ""), ("I: x", " x"), ("AI", "AI")], ""),
        (cutting("User:.*"), [("a User: b", "a "), ("c", ""), ("\nd", "\nd")], ""),
        (cutting(r"\s+$"), [("a ", "a"), ("b\n", " b")], ""),
        (cutting(r"\bab\b"), [("cab ab", "cab "), ("c ab", "abc ")], ""),
        (cutting("b", "ac"), [("xab", "x"), ("cy", "y")], ""),
        (Edits(trimspace=("AI:",)), [("A", ""), ("I: a ", "a"), ("AI: ", " AI:")], ""),
        (Edits(trimspace=("AI:",)), [("A", ""), ("x", "Ax")], ""),
        (Edits(trimspace=("AI:",)), [("AI", "")], "AI"),
        (Edits(trimspace=("AI:",)), [(" AI:", "AI:")], ""),
        (Edits(trimspace=("",)), [("\u3000\x85\x1ca\x1f\xa0\v", "\x1ca\x1f")], ""),
        (Edits(trimsuffix=("</s>",)), [(" a </s>", "a"), ("b </", " </s>b")], " </"),
        (Edits(trimsuffix=("</s>",)), [("a</s>", "a"), (" ", "</s>")], ""),
        (Edits(trimsuffix=("aa",)), [("aaa", "a"), ("a", "a")], ""),
    ],
)
def test_a_stream_holds_only_what_could_still_be_cut(edits, steps, held):
    editor = edits.start()
    assert [(chunk, editor.feed(chunk)) for chunk, _ in steps] == steps
    assert editor.finish() == held
    assert not edits.buffers
    assert editor.notices == []


@pytest.mark.parametrize(
    ("pattern", "text", "kept"),
    [
        ("(?s)<note>.*</note>", "a<note>b</note>c</note>d", "ad"),
        ("abc|b", "abcabx", "ax"),
        ("a(bc)?", "abcabx", "bx"),
        (r"\bab\b", "ab cab abc ab", " cab abc "),
        ("x*", "abxd", "abd"),
        ("|a", "aa", "aa"),
        ("a*?", "aa", "aa"),
        ("^a", "aaa", "aa"),
        ("(?m)^a", "aa\naa", "a\na"),
        ("a$", "a\n", "a\n"),
        ("a*b|a", "aacaab", "c"),
        (r"(?i)é\pN", "É٣ éa", " éa"),
    ],
)
@pytest.mark.parametrize("buffers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_cuts_are_gos_whether_streamed_or_buffered(pattern, text, kept, buffers):
    edits = cutting(TOO_BIG_TO_STREAM * buffers + pattern)
    assert edits.buffers == buffers
    assert {edit(edits, chunks) for chunks in chunkings(text)} == {kept}


@pytest.mark.parametrize(
    ("patterns", "kept"),
    [((r"b(\d)", r"a\d"), "b2a1"), (("z", r"a\d"), "a1"), (("z", "q*"), "a1 b2 a3")],
)
def test_extraction_joins_first_matches_unless_there_are_none(patterns, kept):
    edits = Edits(extract_regex=patterns)
    editor = edits.start()
    assert edits.buffers
    assert (editor.feed("a1 b2 a3"), editor.finish()) == ("", kept)


def test_bad_regexes_are_reported_and_skipped():
    edits = Edits(cutstrings=("a(?!bc)", "b"), extract_regex=("[",))
    assert edits.problems == (
        ("cutstrings", 0, "RE2 has no lookaround, found `(?!` at character 2"),
        ("extract_regex", 0, "missing `]` for the class at character 1"),
    )
    assert not edits.buffers
    assert edit(edits, ["abc"]) == "ac"


@pytest.mark.parametrize(
    ("edits", "setting"),
    [
        (cutting(TOO_BIG_TO_STREAM + "!|" + RUNAWAY, TOO_BIG_TO_STREAM + "-"), "cutstrings[0]"),
        (Edits(extract_regex=(RUNAWAY, "!a+")), "extract_regex[0]"),
    ],
)
def test_a_runaway_regex_is_skipped_and_the_next_still_runs(edits, setting, monkeypatch):
    monkeypatch.setattr(timed, "TIME_LIMIT_S", 0.1)
    editor = edits.start()
    assert editor.feed("-!" + "a" * 5000) + editor.finish() == "!" + "a" * 5000
    [notice] = editor.notices
    assert notice.code == "regex_timeout"
    assert setting in notice.message
    assert edits.start().notices == []


def test_the_gallerys_edits_stream():
    entry = yaml.safe_load(shared("localai/gallery/llama3.1-reflective.yaml").read_text())
    edits = cutting(*yaml.safe_load(entry["config_file"])["cutstrings"])
    editor = edits.start()
    assert editor.feed("one\ntwo</thinking>three\n") == "one\nthree\n"


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("edits", "text", "kept"),
    [
        (cutting("(?s)<a>.*?</a>"), "<a>" * 33_000, "<a>" * 33_000),
        (cutting("a*b|a"), "a" * 100_000, ""),
        (cutting(RUNAWAY), "a" * 100_000, "a" * 100_000),
        (Edits(trimspace=("a" * 100_000 + "b",)), "a" * 100_000, "a" * 100_000),
        (Edits(trimsuffix=("a" * 50_000,)), "a" * 100_000, "a" * 50_000),
        (Edits(trimspace=("",)), "a" + " " * 100_000, "a"),
    ],
    ids=["open span", "tentative matches", "backtracker's bane", "prefix", "suffix", "spaces"],
)
def test_holding_a_long_span_takes_linear_time(edits, text, kept):
    assert not edits.buffers
    assert edit(edits, [text[at : at + 3] for at in range(0, len(text), 3)]) == kept


def random_pattern(rng, depth=3):
    """A pattern that Python's `re` reads as Go does, and whether it can match nothing."""
    kind = (
        rng.choice(["atom", "concat", "concat", "choice", "repeat", "repeat"]) if depth else "atom"
    )
    if kind == "atom":
        if rng.random() < 0.15:
            return rng.choice(["", "^", "$", r"\b", r"\B", "(?m:^)", "(?m:$)"]), True
        return rng.choice(["a", "a", "b", "ab", "c", ".", "(?s:.)", "[^a]", r"\n", r"\s"]), False
    if kind == "repeat":
        body, can_be_empty = random_pattern(rng, depth - 1)
        # The two engines leave a loop differently after a round that matched nothing.
        count = "?" if can_be_empty else rng.choice(["*", "+", "?", "{2}", "{1,3}", "{2,}"])
        return f"(?:{body}){count}{rng.choice(['', '?'])}", count in "*?"
    parts, empties = zip(*(random_pattern(rng, depth - 1) for _ in range(2)), strict=True)
    if kind == "concat":
        return "".join(parts), all(empties)
    return f"({'|'.join(parts)})", any(empties)


def edit_whole(edits, text):
    def python(pattern):
        return re.compile(re.sub(r"(?<!m:)\$", r"\\Z", pattern), re.ASCII)

    for pattern in map(python, edits.cutstrings):
        kept, at = "", 0
        while at < len(text):
            match = pattern.match(text, at)
            if match and match[0]:
                at = match.end()
            else:
                kept, at = kept + text[at], at + 1
        text = kept
    matches = [python(pattern).search(text) for pattern in edits.extract_regex]
    text = "".join(match[0] for match in matches if match) or text
    for prefix in edits.trimspace:
        text = text.removeprefix(prefix).strip()
    for suffix in edits.trimsuffix:
        text = text.removesuffix(suffix).strip()
    return text


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_any_chunking_gives_the_whole_result(seed):
    rng = random.Random(seed)

    def words(counts, max_length):
        lengths = [rng.randint(0, max_length) for _ in range(rng.choice(counts))]
        return tuple("".join(rng.choices("aaabbc \n", k=length)) for length in lengths)

    def patterns(counts):
        return tuple(random_pattern(rng)[0] for _ in range(rng.choice(counts)))

    for _ in range(150):
        edits = Edits(
            cutstrings=patterns([0, 1, 1, 1, 2]),
            extract_regex=patterns([0] * 8 + [1, 2]),
            trimspace=words([0, 0, 1, 2], 3),
            trimsuffix=words([0, 0, 1, 2], 3),
        )
        assert edits.problems == ()
        for text in words([5], 14):
            results = {edit(edits, chunks) for chunks in chunkings(text)}
            assert results == {edit_whole(edits, text)}, (edits, text)
