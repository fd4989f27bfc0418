"""Faults that users reported against other servers, with the real vocabularies."""

import pytest

from tests.support.models.puppet import real_vocab, write_puppet
from tests.support.server import HELLO
from tests.support.shared_data import chat_template

FALCON_YAML = """\
name: gpt-3.5-turbo
context_size: 2000
f16: true
gpu_layers: 1
parameters: {model: gpt-3.5-turbo, temperature: 0.9, top_k: 40, top_p: 0.65}
"""


def test_falcon_uses_its_tmpl_file_and_hides_its_end_token(server):
    script = [" Paris", ".", "<|endoftext|>", " leaked"]
    write_puppet(server.folder / "gpt-3.5-turbo", script, vocab=real_vocab("falcon"), template=None)
    (server.folder / "gpt-3.5-turbo.tmpl").write_text("Be brief.\nQuestion: {{.Input}}\nAnswer:")
    (server.folder / "gpt-3.5-turbo.yaml").write_text(FALCON_YAML)

    explained = server.explain("gpt-3.5-turbo", messages=HELLO)
    assert explained["prompt"] == "Be brief.\nQuestion: Hello\nAnswer:"
    assert explained["settings"]["backend"] == {"value": "llama-cpp", "source": "greedy loading"}
    for answer in (server.chat("gpt-3.5-turbo"), server.complete("gpt-3.5-turbo", "Hello")):
        assert (answer.text, answer.finish_reason, answer.warnings) == (" Paris.", "stop", [])
        assert (answer.prompt_tokens, answer.completion_tokens) == (len(explained["tokens"]), 3)
    server.wait_for_log("gpu_layers.* no effect")


def test_phi_3_ends_at_a_user_defined_marker_that_is_not_its_eos(server):
    vocab = real_vocab("phi-3").with_user_defined("<|end|>").with_keys(eos_token_id="<|endoftext|>")
    template = chat_template("microsoft-Phi-3.5-mini-instruct")
    model = server.add_puppet([" Hi", " there", "<|end|>", " leak"], vocab=vocab, template=template)

    answer = server.chat(model)

    assert (answer.text, answer.finish_reason, answer.completion_tokens) == ("Hi there", "stop", 3)


@pytest.mark.parametrize(
    ("typed", "pieces"),
    [
        ("with_control", ["<|over|>"]),
        ("with_user_defined", ["<|over|>"]),
        (None, ["<|over|>"]),
        (None, ["<|", "ov", "er|", ">"]),
    ],
)
def test_a_turn_marker_unknown_to_llama_cpp_is_learned_from_the_template(server, typed, pieces):
    vocab = getattr(real_vocab("phi-3"), typed)("<|over|>") if typed else real_vocab("phi-3")
    template = chat_template("microsoft-Phi-3.5-mini-instruct").replace("<|end|>", "<|over|>")
    model = server.add_puppet([" Hi", *pieces, " leaked"], vocab=vocab, template=template)

    answer = server.chat(model)

    assert (answer.text, answer.finish_reason) == ("Hi", "stop")
    assert answer.completion_tokens == 1 + len(pieces)


def test_mistral_nemo_gets_its_system_text_in_the_last_turn_and_one_bos(server):
    vocab = real_vocab("llama-spm").with_control("[INST]", "[/INST]")
    template = chat_template("mistralai-Mistral-Nemo-Instruct-2407")
    model = server.add_puppet([" Fine"], vocab=vocab, template=template)
    turns = [("system", "Be terse."), ("user", "One"), ("assistant", "Two"), ("user", "Three")]
    messages = [{"role": role, "content": content} for role, content in turns]

    explained = server.explain(model, messages=messages)

    assert explained["prompt"] == "<s>[INST]One[/INST]Two</s>[INST]Be terse.\n\nThree[/INST]"
    assert explained["tokens"][0] == vocab.id_of("<s>")
    assert explained["tokens"].count(vocab.id_of("<s>")) == 1
    answer = server.chat(model, messages)
    assert (answer.text, answer.prompt_tokens) == ("Fine", len(explained["tokens"]))


def test_phi_2_answers_after_a_trailing_space(server):
    # Like the real model, this one ends at once after a lone space.
    puppet = {"vocab": real_vocab("gpt-2"), "template": None, "after": {" ": "<|endoftext|>"}}
    config = {"template": {"chat": "Instruct: {{.Input}}\nOutput: "}}
    model = server.add_puppet([" Paris", " it", " is"], config, **puppet)
    prompt = "Instruct: Hello\nOutput: "

    explained = server.explain(model, messages=HELLO)

    assert (explained["prompt"], explained["healed"]) == (prompt, " ")
    assert server.complete(model, explained["tokens"]).warning_codes == ["empty_reply"]
    assert server.chat(model).text == "Paris it is"
    assert server.complete(model, prompt).text == "Paris it is"
    assert server.complete(model, prompt, echo=True).text == prompt + "Paris it is"


@pytest.mark.parametrize("name", ["falcon", "gpt-2"])
def test_long_tokens_arrive_whole_and_an_empty_prompt_works(server, name):
    script = ["a", " " * 64, "=" * 300, "b"]
    model = server.add_puppet(script, vocab=real_vocab(name), template=None)

    answer = server.complete(model, "")

    assert (answer.text, answer.prompt_tokens) == ("".join(script), 1)


def test_a_sentencepiece_reply_has_a_leading_space_only_where_it_continues_a_text(server):
    template = "{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"
    model = server.add_puppet([" good", " day"], vocab=real_vocab("llama-spm"), template=template)

    assert server.chat(model).text == "good day"
    assert server.complete(model, "").text == "good day"
    assert server.complete(model, "Have a").text == " good day"
    assert server.complete(model, "Have a ").text == "good day"
    assert server.complete(model, " ").text == "good day"
