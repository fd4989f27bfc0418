"""Reasoning never reaches the content."""

import json

import pytest

from tests.support.models.puppet import byte_vocab, sentencepiece_vocab
from tests.support.server import HELLO
from tests.support.shared_data import chat_template

HARMONY = ("<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>")


def thinker(server, script, **puppet):
    """Its template opens the reasoning itself, unless it is told not to."""
    return server.add_puppet(script, template=chat_template("Qwen3.5-4B"), **puppet)


@pytest.fixture(scope="module")
def model(server):
    return thinker(server, ["pl", "an\nmore", "</th", "ink>", "\n\n42", "\nand so on"])


def test_reasoning_that_the_prompt_opened_is_kept_apart(server, model):
    answer = server.chat(model)

    assert (answer.reasoning, answer.text, answer.warnings) == ("plan\nmore", "42\nand so on", [])


def test_a_requests_stop_applies_to_the_answer_alone(server, model):
    answer = server.chat(model, stop=["\n"])

    assert (answer.reasoning, answer.text, answer.finish_reason) == ("plan\nmore", "42", "stop")


@pytest.mark.parametrize(
    "off", [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]
)
def test_with_reasoning_off_the_template_is_told_and_all_is_content(server, off):
    model = thinker(server, ["42"])

    assert server.explain(model, messages=HELLO, **off)["prompt"].endswith("</think>\n\n")
    answer = server.chat(model, **off)
    assert (answer.reasoning, answer.text) == ("", "42")


def test_a_reply_that_ends_inside_its_reasoning_keeps_it_and_says_so(server, model):
    by_limit, by_end_token = server.chat(model, max_tokens=1), server.chat(thinker(server, ["pl"]))

    assert (by_limit.finish_reason, by_end_token.finish_reason) == ("length", "stop")
    for answer in (by_limit, by_end_token):
        assert (answer.reasoning, answer.text, answer.warning_codes) == ("pl", "", ["empty_reply"])
        assert "inside its reasoning" in answer.warnings[0]["message"]


def test_a_think_tag_in_the_users_text_opens_nothing(server):
    answer = server.chat(server.add_puppet(["Hi"]), [{"role": "user", "content": "<think>"}])

    assert (answer.reasoning, answer.text) == ("", "Hi")


def test_a_completion_is_all_text(server, model):
    assert server.complete(model, "<think>").text == "plan\nmore</think>\n\n42\nand so on"


# llama.cpp takes <|end|> for the EOT, and with no <|call|> it even lists it as an end token.
@pytest.mark.parametrize("ends", [("<|call|>", "<|return|>"), ("<|return|>",)])
def test_harmonys_end_closes_the_analysis_and_not_the_reply(server, ends):
    vocab = sentencepiece_vocab().with_control(*HARMONY, *ends).with_keys(eos_token_id="<|return|>")
    script = ["<|channel|>", "analysis", "<|message|>", "Sum.", "<|end|>", "<|start|>"]
    script += ["assistant", "<|channel|>", "final", "<|message|>", "4", "<|return|>", " leaked"]
    model = server.add_puppet(script, vocab=vocab, template=chat_template("openai-gpt-oss-120b"))

    answer = server.chat(model, reasoning_effort="high")

    assert (answer.reasoning, answer.text, answer.warnings) == ("Sum.", "4", [])
    assert (
        "Reasoning: high"
        in server.explain(model, messages=HELLO, reasoning_effort="high")["prompt"]
    )


def test_a_schema_holds_the_answer_and_leaves_the_reasoning_free(server):
    model = thinker(server, ["not { JSON", "</think>", "not JSON either"])
    schema = {
        "$defs": {"size": {"enum": ["big"]}},
        "type": "object",
        "properties": {"size": {"$ref": "#/$defs/size"}},
        "required": ["size"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "thing", "schema": schema}}

    answer = server.chat(model, response_format=wanted, max_tokens=100)

    assert (answer.reasoning, json.loads(answer.text)) == ("not { JSON", {"size": "big"})


@pytest.mark.parametrize(
    "script",
    [
        ["<|channel|>", "analysis", "<|message|>", "Sum.", "<|end|>", "<|start|>a<|message|>4"],
        pytest.param(["[THINK]", "Sum.", "[/THINK]", "4"], marks=pytest.mark.slow),
    ],
    ids=["harmony", "mistral"],
)
def test_under_a_go_template_the_vocabulary_tells_how_the_model_reasons(server, script):
    harmony = (*HARMONY, "<|call|>", "<|return|>")
    vocab = byte_vocab().with_control(*(harmony if script[0] in harmony else script[::2]))
    model = server.add_puppet(script, {"template": {"chat": "{{.Input}}\n"}}, vocab=vocab)

    answer = server.chat(model)

    assert (answer.reasoning, answer.text, answer.warnings) == ("Sum.", "4", [])
