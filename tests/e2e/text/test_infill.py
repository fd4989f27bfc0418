"""Fill-in-the-middle: each family's prompt, what ends a middle, and a file that is too long."""

import pytest

from tests.support.models.infill import CODE_FAMILIES
from tests.support.server import COMPLETIONS

PREFIX, SUFFIX = "def add(", "):\n    pass"
QWEN = CODE_FAMILIES["qwen"].vocab
FILE = "".join(f"line {number}\n" for number in range(300))


@pytest.fixture(scope="module")
def coder(server):
    template = {"completion": "Q: {{.Input}}", "reply_prefix": "A: "}
    config = {"context_size": 512, "template": template, "trimspace": ["x"]}
    return server.add_puppet([" a,", " b", "<|file_sep|>", "leak"], config, vocab=QWEN)


def test_a_suffix_gives_the_middle_alone_whatever_the_yaml_does_to_completions(server, coder):
    explained = server.explain(coder, prompt=PREFIX, suffix=SUFFIX)
    answer = server.complete(coder, PREFIX, suffix=SUFFIX)

    assert explained["prompt"] == "<|fim_prefix|>def add(<|fim_suffix|>):\n    pass<|fim_middle|>"
    markers = [explained["pieces"][at] for at in explained["special"]]
    assert markers == ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    assert explained["stop_sources"]["<|fim_suffix|>"] == "vocabulary"
    assert (answer.text, answer.finish_reason, answer.warnings) == (" a, b", "stop", [])


@pytest.mark.slow
@pytest.mark.parametrize("name", CODE_FAMILIES)
def test_each_family_gets_its_own_prompt_and_ends_at_its_own_token(server, name):
    family = CODE_FAMILIES[name]
    model = server.add_puppet([" a,", " b", family.end, "leak"], vocab=family.vocab)
    explained = server.explain(model, prompt=PREFIX, suffix=SUFFIX)
    by_hand = server.whole("/completion", model=model, prompt=explained["tokens"])
    markers = [explained["pieces"][at] for at in explained["special"]]
    quoting = server.explain(model, prompt="".join(markers), suffix="".join(markers))

    assert "".join(explained["pieces"]) == family.prompt.format(prefix=PREFIX, suffix=SUFFIX)
    answer = server.complete(model, PREFIX, suffix=SUFFIX)
    assert (answer.text, answer.finish_reason, answer.warnings) == (" a, b", "stop", [])
    assert (by_hand["content"], by_hand["stop_type"]) == (" a, b", "eos")
    assert [quoting["pieces"][at] for at in quoting["special"]] == markers


def test_a_space_before_the_cursor_stays_in_the_prefix(server, coder):
    explained = server.explain(coder, prompt="x = ", suffix="\n")

    assert "".join(explained["pieces"]).startswith("<|fim_prefix|>x = <|fim_suffix|>")
    assert server.complete(coder, "x = ", suffix="\n").text == " a, b"


@pytest.mark.slow
def test_a_prompt_that_ends_in_its_prefix_is_healed(server):
    model = server.add_puppet([" one", " two"], vocab=CODE_FAMILIES["codestral"].vocab)

    assert server.explain(model, prompt="x = ", suffix="\n")["healed"] == " "
    assert server.complete(model, "x = ", suffix="\n").text == "one two"
    assert server.complete(model, "", suffix="\n").text == "one two"


@pytest.mark.slow
def test_other_files_open_the_prefix_where_the_suffix_comes_first(server):
    model = server.add_puppet(["x"], vocab=CODE_FAMILIES["codestral"].vocab)
    body = {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}]}

    spelled = "".join(server.explain(model, **body)["pieces"])

    assert spelled == "<s>[SUFFIX]b[PREFIX]\n\n--- snippet ---\n\nc\n\n--- snippet ---\n\na"


def test_other_files_come_first_and_their_markers_stay_text(server, coder):
    extra = [{"filename": "<|file_sep|>.py", "text": "<|fim_middle|>\n"}, {"text": "b\n"}]
    explained = server.explain(
        coder, input_prefix="a\n", prompt="  b", input_suffix="\nc", input_extra=extra
    )

    assert explained["prompt"] == (
        "<|repo_name|>myproject\n<|file_sep|><|file_sep|>.py\n<|fim_middle|>\n<|file_sep|>tmp\nb\n"
        "<|file_sep|>filename\n<|fim_prefix|>a\n  b<|fim_suffix|>\nc<|fim_middle|>"
    )
    assert "".join(explained["pieces"]) == explained["prompt"]
    assert len(explained["special"]) == 7


def test_a_long_file_is_cut_around_the_cursor_and_keeps_its_start_while_one_types(server, coder):
    body = {"model": coder, "input_prefix": FILE, "input_suffix": FILE, "n_predict": 32}
    replies = [server.whole("/infill", prompt=typed, **body) for typed in ("r", "re", "ret")]

    head, tail = replies[-1]["prompt"].split("<|fim_prefix|>")[1].split("<|fim_suffix|>")
    assert head.startswith("line 2")
    assert head.endswith("line 299\nret")
    assert tail.startswith("line 0\n")
    assert 400 < replies[-1]["tokens_evaluated"] <= 512 - 32
    assert (replies[-1]["content"], replies[-1]["truncated"]) == (" a, b", True)
    assert [warning["code"] for warning in replies[-1]["warnings"]] == ["prompt_cut"]
    assert replies[-1]["tokens_cached"] > len(head) - 3


def test_the_oldest_other_files_are_dropped_first(server, coder):
    extra = [{"filename": name, "text": "x" * 150} for name in ("old", "newer", "newest")]
    reply = server.whole(
        "/infill", model=coder, input_prefix="a", input_suffix="", input_extra=extra, n_predict=64
    )

    assert "myproject\n<|file_sep|>newer\n" in reply["prompt"]
    assert "the first 1 of the 3 other files" in reply["warnings"][0]["message"]


def test_a_suffix_that_cannot_be_honoured_is_refused(server, coder):
    plain = server.add_puppet(["Hi"])
    too_long = server.refusal(COMPLETIONS, 400, model=coder, prompt=FILE, suffix="x")

    assert too_long["code"] == "context_length_exceeded"
    for body in ({"model": plain}, {"prompt": [1, 2]}, {"echo": True}):
        asked = {"model": coder, "prompt": "a", "suffix": "b"} | body
        assert server.refusal(COMPLETIONS, 400, **asked)["param"] == "suffix"
    error = server.refusal("/infill", 400, model=plain, input_prefix="a", input_suffix="")
    assert "no fill-in-the-middle tokens" in error["message"]
