"""Models with Ollama's Go templates, and its own files, through a real server."""

import base64
import json

import pytest

from tests.support.models.miniature import write_miniature
from tests.support.models.ollama_templates import LEGACY, THINKER, ollama_cases
from tests.support.models.projector import picture, write_projector
from tests.support.models.puppet import (
    CHATML,
    bare_byte_vocab,
    byte_vocab,
    sentencepiece_vocab,
    write_puppet,
)
from tests.support.ollama import CHAT, GENERATE, chat, frames, generate, listed, refusal, warned
from tests.support.server import HELLO, podium

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"at": {"const": "Oslo"}}, "required": ["at"]}
TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": SCHEMA}}]
CALL = '{"tool": "tide", "with": {"at": "Oslo"}}'


def add(server, script, source, config=None, **puppet):
    config = {"template": {"ollama": source, **(config or {})}}
    return server.add_puppet(script, config, **{"template": None} | puppet)


def prompt_of(server, path, **body):
    return server.whole(path, **body, _debug_render_only=True)["_debug_info"]["rendered_template"]


def findings(server, model):
    report = server.whole("/backend/doctor", model=model)
    return [(finding["code"], finding["message"]) for finding in report["findings"]]


@pytest.fixture(scope="module")
def caller(server):
    script = ["<muse>", "Hm.", "</muse>", "<use>", CALL, "</use>", "<|im_end|>", "leak"]
    tags = "<muse>", "</muse>", "<use>", "</use>"
    return add(server, script, THINKER, vocab=byte_vocab().with_control(*tags))


@pytest.fixture(scope="module")
def talker(server):
    return add(server, ["Hi", "<|im_end|>", "leak"], LEGACY)


def test_ollamas_own_prompts_come_out_of_the_route(server):
    cases = [case for name, case in ollama_cases().items() if name.startswith("tools/mistral/")]
    model = add(server, ["Hi"], cases[0]["template"])

    for case in cases:
        body = {"model": model, "messages": case["messages"], "tools": case["tools"]}
        assert prompt_of(server, CHAT, **body) == case["expected"]


def test_inferred_tags_are_read_in_every_dialect(server, caller):
    ollamas = chat(server, caller, tools=TOOLS)
    openais = server.whole("/v1/chat/completions", model=caller, messages=HELLO, tools=TOOLS)
    anthropics = server.whole(
        "/v1/messages",
        model=caller,
        messages=HELLO,
        max_tokens=50,
        tools=[{"name": "tide", "input_schema": SCHEMA}],
    )
    responses = server.whole(
        "/v1/responses", model=caller, input="Hello", tools=[{"type": "function", "name": "tide"}]
    )

    message = ollamas["message"]
    assert (message["thinking"], message["content"], ollamas["warnings"]) == ("Hm.", "", [])
    assert message["tool_calls"][0]["function"]["arguments"] == {"at": "Oslo"}
    assert openais["choices"][0]["finish_reason"] == "tool_calls"
    assert anthropics["content"][-1]["input"] == {"at": "Oslo"}
    assert [item["type"] for item in responses["output"]] == ["reasoning", "function_call"]


def test_grammars_follow_the_inferred_tags(server, caller):
    strict = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
    body = {"model": caller, "messages": HELLO, "tools": strict, "max_tokens": 300}
    forced = server.whole("/v1/chat/completions", **body, tool_choice="required")
    shaped = chat(server, caller, format=SCHEMA | {"additionalProperties": False})["message"]

    assert forced["warnings"] == []
    call = forced["choices"][0]["message"]["tool_calls"][0]["function"]
    assert (call["name"], json.loads(call["arguments"])) == ("tide", {"at": "Oslo"})
    assert (shaped["thinking"], json.loads(shaped["content"])) == ("Hm.", {"at": "Oslo"})


def test_think_reaches_the_template(server, caller, talker):
    assert prompt_of(server, CHAT, model=caller, messages=HELLO).endswith("assistant\n")
    assert prompt_of(server, CHAT, model=caller, messages=HELLO, think=False).endswith("</muse>\n")
    error = refusal(server, CHAT, 400, model=talker, messages=HELLO, think=True)
    assert "does not support thinking" in error


def test_a_suffix_goes_through_the_template(server, caller, talker):
    body = {"model": caller, "prompt": "a", "suffix": "<|im_end|>"}

    assert prompt_of(server, GENERATE, **body) == "<PRE>a<SUF><|im_end|><MID>"
    assert server.whole("/v1/completions", **body)["usage"]["prompt_tokens"] == 26
    assert "does not support insert" in refusal(server, GENERATE, 400, **body | {"model": talker})


def test_a_legacy_template_ends_its_turn_and_gets_generic_tools(server, talker):
    assert chat(server, talker)["message"]["content"] == "Hi"
    assert "generic_tools" in warned(chat(server, talker, tools=TOOLS))


def test_a_message_that_the_template_leaves_open_keeps_its_next_space(server):
    source = "[INST] {{ .Prompt }} [/INST] {{ .Response }}</s>"
    model = add(server, [" two"], source, vocab=sentencepiece_vocab())
    messages = [*HELLO, {"role": "assistant", "content": "One"}]

    assert chat(server, model, messages)["message"]["content"] == " two"
    assert chat(server, model)["message"]["content"] == "two"


def test_a_requests_template_replaces_the_models(server, talker):
    body = {"model": talker, "prompt": "Hello", "system": "Be brief."}
    source = "{{ .System }} Q: {{ .Prompt }} A:"

    assert prompt_of(server, GENERATE, **body, template=source) == "Be brief. Q: Hello A:"
    assert generate(server, talker, template=LEGACY)["response"] == "Hi"
    assert "line 2" in refusal(server, GENERATE, 400, **body, template="\n{{ if }}")
    endless = "{{ range 999999 }}{{ range 999999 }}{{ end }}{{ end }}"
    assert "limit" in refusal(server, GENERATE, 400, **body, template=endless)


def test_a_picture_has_its_place(server):
    file = write_miniature(server.folder / "go-eyes.gguf", "gemma3", template=None)
    eyes = write_projector(server.folder / "go-eyes-mmproj.gguf", file, "gemma3")
    model = server.add_model(file.name, mmproj=eyes.name, template={"ollama": LEGACY})
    body = {"prompt": "What?", "images": [base64.b64encode(picture()).decode()]}

    assert "user\n<__media__>" in prompt_of(server, GENERATE, model=model, **body)
    assert generate(server, model, **body, options={"num_predict": 2})["eval_count"] == 2


def test_the_models_own_template_stands_in_for_a_renderer(server):
    able = add(server, ["Hi"], "{{ .Prompt }}", {"renderer": "qwen3.5"}, template=CHATML)
    unable = add(server, ["Hi"], "{{ .Prompt }}", {"renderer": "qwen3.5"})

    assert prompt_of(server, CHAT, model=able, messages=HELLO).startswith("<|im_start|>user")
    cause = "'qwen3.5' is built into Ollama"
    assert cause in refusal(server, CHAT, 500, model=unable, messages=HELLO)
    ((code, message),) = findings(server, unable)
    assert (code, cause in message) == ("bad_template", True)


def test_the_doctor_parses_with_ollamas_functions(server):
    assert findings(server, add(server, ["Hi"], "{{ json .Prompt }}")) == []
    assert findings(server, add(server, ["Hi"], "{{ trim .Prompt }}"))[0][0] == "bad_template"


def test_a_file_that_would_answer_worse_is_refused_and_the_doctor_agrees(server):
    metadata = {"gemma3.rope.local.freq_base": 1e4}
    file = write_miniature(server.folder / "ollamas-gemma.gguf", "gemma3", metadata=metadata)
    model = server.add_model(file.name)

    error = refusal(server, CHAT, 500, model=model, messages=HELLO)

    assert "`podium models install ggml-org/gemma-3-4b-it-GGUF`" in error
    assert findings(server, model) == [("model_load_failed", error)]


def installed(server, name, weights, instructions=""):
    (path := weights.with_name("Modelfile")).write_text(f"FROM {weights}\n{instructions}")
    folder = str(server.folder)
    return podium("models", "install", str(path), "--name", name, "--models-path", folder)


def test_an_abler_jinja_template_wins_unless_the_model_names_a_parser(server, tmp_path):
    file = write_puppet(tmp_path / "a.gguf", ["Hi"], template="{# tools #}" + CHATML)
    installed(server, "unparsed", file, "TEMPLATE Q: {{ .Prompt }}")
    installed(server, "parsed", file, "TEMPLATE Q: {{ .Prompt }}\nPARSER qwen3")

    assert prompt_of(server, CHAT, model="unparsed", messages=HELLO).startswith("<|im_start|>")
    assert prompt_of(server, CHAT, model="parsed", messages=HELLO) == "Q: Hello"

    fields = {"from": "parsed", "template": "Z: {{ .Prompt }}", "requires": "0.14.0"}
    server.whole("/api/create", model="heir", **fields, stream=False)
    shown = server.whole("/api/show", model="heir")

    assert prompt_of(server, CHAT, model="heir", messages=HELLO) == "Z: Hello"
    assert (shown["requires"], "PARSER qwen3\n" in shown["modelfile"]) == ("0.14.0", True)


def test_an_install_says_at_once_that_its_file_is_only_for_ollama(server, tmp_path):
    file = write_miniature(tmp_path / "a.gguf", "qwen35", metadata={"qwen35.vision.block_count": 1})

    result = installed(server, "with-eyes", file)
    said = " ".join(result.stderr.split())

    assert result.returncode == 1
    assert "podium models install qwen3.5-9b" in said
    assert "serves it" not in said
    assert "qwen3.5-9b" in refusal(server, "/api/pull", 400, model="with-eyes", stream=False)
    *_, last = frames(server, "/api/create", model="more-eyes", **{"from": "with-eyes"})
    assert "qwen3.5-9b" in last["error"]


def test_an_early_llama_3_ends_its_turn_at_a_token_that_is_not_its_eos(server):
    vocab = bare_byte_vocab()
    num_fillers = 128000 - len(vocab.keys["tokens"])
    vocab.keys["tokens"] += [f"t{number}" for number in range(num_fillers)]
    vocab.keys["token_type"] += vocab.keys["token_type"][:1] * num_fillers
    reserved = [f"<|reserved_special_token_{number}|>" for number in range(7)]
    vocab = vocab.with_control("<|begin_of_text|>", "<|end_of_text|>", *reserved, "<|eot_id|>")
    vocab = vocab.with_keys(
        pre="llama-bpe", bos_token_id="<|begin_of_text|>", eos_token_id="<|end_of_text|>"
    )
    assert (vocab.keys["eos_token_id"], vocab.id_of("<|eot_id|>")) == (128001, 128009)
    model = add(server, ["Hi", "<|eot_id|>", "leak"], "{{ .Prompt }}", vocab=vocab)

    assert chat(server, model)["message"]["content"] == "Hi"
    assert generate(server, model, raw=True)["response"] == "Hi"


def test_the_list_finds_infill_tokens_by_their_names(server, talker):
    vocab = byte_vocab().with_control("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
    coder = server.add_puppet(["x"], vocab=vocab)
    entries = listed(server)

    assert "insert" in entries[f"{coder}:latest"]["capabilities"]
    assert "insert" not in entries[f"{talker}:latest"]["capabilities"]
