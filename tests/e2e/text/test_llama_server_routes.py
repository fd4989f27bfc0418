"""/completion, /infill and their neighbours, with the bodies that their real clients send."""

import json

import pytest

from tests.support.models.infill import CODE_FAMILIES
from tests.support.models.puppet import CHATML
from tests.support.models.tiny_bert import write_tiny_bert
from tests.support.server import running_server

QWEN = CODE_FAMILIES["qwen"].vocab
SCRIPT = ["if a:", "\n     ", " b()", "\n  ", "c()"]
TEXT = "".join(SCRIPT)
TIMINGS = [
    f"timings/{stage}_{unit}" for stage in ("prompt", "predicted") for unit in ("n", "per_second")
]
LLAMA_VIM = {
    "input_prefix": "def f():\n",
    "prompt": "    ",
    "input_suffix": "\n",
    "input_extra": [{"filename": "a.py", "text": "import os\n", "time": [1, 2]}],
    "n_predict": 128,
    "n_indent": 4,
    "top_k": 40,
    "top_p": 0.99,
    "samplers": ["top_k", "top_p", "infill"],
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 60_000,
    "response_fields": ["content", *TIMINGS, "truncated", "tokens_cached", "no/such"],
}


@pytest.fixture(scope="module")
def coder(server):
    config = {"context_size": 1024, "template": {"completion": "Q: {{.Input}}"}}
    return server.add_puppet(SCRIPT, config | {"parameters": {"temperature": 0.9}}, vocab=QWEN)


def streamed(server, path, **body):
    response = server.post(path, **body, stream=True)
    assert response.status_code == 200, response.text
    return [json.loads(event.removeprefix("data: ")) for event in response.text.split("\n\n")[:-1]]


def test_llama_vim_gets_the_fields_that_it_names_and_stays_in_its_block(server, coder):
    reply = server.whole("/infill", **LLAMA_VIM)

    assert set(reply) == {"content", *TIMINGS, "truncated", "tokens_cached"}
    assert (reply["content"], reply["truncated"]) == ("if a:\n      b()\n", False)


def test_n_predict_0_only_fills_the_cache(server, coder):
    extra = [{"filename": "b.py", "text": "warm " * 50}]
    body = {"input_suffix": "", "input_extra": extra}
    warming = server.whole("/infill", input_prefix="", n_predict=0, samplers=[], **body)
    reply = server.whole("/infill", input_prefix="def", **body)

    assert (warming["content"], warming["tokens_predicted"], warming["warnings"]) == ("", 0, [])
    assert reply["tokens_cached"] == reply["timings"]["cache_n"] == warming["tokens_evaluated"] - 2


@pytest.mark.parametrize(
    ("body", "content", "stop_type", "word"),
    [
        ({"n_predict": -1}, TEXT, "eos", ""),
        ({"n_predict": 1}, "if a:", "limit", ""),
        ({"stop": ["b("]}, "if a:\n      ", "word", "b("),
        ({"n_indent": 8}, "if a:\n", "limit", ""),
        ({"t_max_predict_ms": 1e-9}, "if a:\n", "limit", ""),
        ({"json_schema": {"const": 7}, "temperature": 0}, "7", "eos", ""),
    ],
)
def test_a_completion_is_the_same_whole_and_streamed(server, coder, body, content, stop_type, word):
    whole = server.whole("/completion", prompt="Hi", **body)
    *parts, last = streamed(server, "/completion", prompt="Hi", **body)

    assert whole["content"] == "".join(part["content"] for part in parts) == content
    assert not any(part["stop"] for part in parts)
    for result in (whole, last):
        assert (result["stop_type"], result["stopping_word"]) == (stop_type, word)
        assert (result["stop"], result["model"], result["prompt"]) == (True, coder, "Hi")
        assert (result["tokens_evaluated"], result["warnings"]) == (2, [])
    assert last["content"] == ""


def test_sillytavern_gets_swipes_probabilities_and_a_warning_of_what_is_lacking(server, coder):
    body = {"prompt": "Hi", "n": 2, "n_predict": 3, "max_tokens": 3, "n_probs": 10, "logprobs": 10}
    body |= {"grammar": "", "top_k": 0, "repeat_last_n": 0, "mirostat": 0, "dry_base": 1.75}
    body |= {"dry_multiplier": 0.8, "xtc_probability": 0, "samplers": ["temperature", "top_k"]}
    first, second = server.whole("/completion", **body)
    parts = [part for part in streamed(server, "/completion", **body) if part["index"] == 1][:-1]

    assert [(one["index"], one["tokens_predicted"]) for one in (first, second)] == [(0, 3), (1, 3)]
    assert [part["completion_probabilities"][0]["token"] for part in parts] == SCRIPT[:3]
    assert [part["content"] for part in parts] == SCRIPT[:3]
    best, *others = second["completion_probabilities"][0]["top_logprobs"]
    assert (best["token"], len(others)) == ("if a:", 9)
    assert best["id"] > 255
    warned = " ".join(warning["message"] for warning in first["warnings"])
    assert "'dry_multiplier', 'samplers: their order'" in warned
    assert "xtc" not in warned


def test_a_sampler_that_is_not_listed_is_off(server, coder):
    settings = server.explain(coder, prompt="Hi", top_k=5, top_p=0.5, samplers="kt")["settings"]

    assert (settings["top_k"]["value"], settings["top_p"]["value"]) == (5, 1)


def test_what_would_give_a_wrong_answer_is_refused(server, coder):
    lora = server.refusal("/completion", 400, prompt="Hi", lora=[{"id": 0, "scale": 0.5}])

    assert lora["param"] == "lora"
    assert server.refusal("/infill", 400, input_prefix="a")["param"] == "input_suffix"
    assert "--max-choices" in server.refusal("/completion", 400, prompt="a", n_cmpl=129)["message"]
    assert server.refusal("/completion", 404, prompt="Hi", model="other")


def test_clients_can_connect_and_count_tokens(server, coder):
    props = server.http.get("/props").json()
    marked = server.whole("/tokenize", content="é<|fim_pad|>", with_pieces=True)["tokens"]
    plain = server.whole("/tokenize", content="<|fim_pad|>", parse_special=False)["tokens"]

    assert server.http.get("/health").json() == {"status": "ok"}
    assert (props["default_generation_settings"]["n_ctx"], props["chat_template"]) == (1024, CHATML)
    assert [token["piece"] for token in marked] == [[0xC3], [0xA9], "<|fim_pad|>"]
    assert len(plain) == len("<|fim_pad|>")
    assert server.whole("/detokenize", tokens=plain) == {"content": "<|fim_pad|>"}


@pytest.mark.slow
def test_a_request_with_no_model_gets_the_one_that_it_can_mean(tmp_path):
    infill, text = {"input_prefix": "a", "input_suffix": ""}, {"prompt": "a"}
    with running_server(tmp_path, "--api-keys", "key") as server:
        closed = [server.post(path, **text) for path in ("/infill", "/completion")]
        assert [reply.status_code for reply in (*closed, server.http.get("/props"))] == [401] * 3
        server.http.headers["Authorization"] = "Bearer key"
        server.add_model(write_tiny_bert(tmp_path / "bert.gguf").name)
        talker, coder = server.add_puppet(["Hi"]), server.add_puppet(["x"], vocab=QWEN)

        error = server.refusal("/completion", 400, **text)
        assert (talker in error["message"], coder in error["message"]) == (True, True)
        assert server.whole("/infill", **infill)["model"] == coder
        guessed = server.whole("/completion", **text)
        assert (guessed["model"], guessed["warnings"][0]["code"]) == (coder, "model_guessed")
        assert server.whole(f"/completion?model={talker}", **text)["content"] == "Hi"
        (tmp_path / "default.yaml").write_text(f"name: default\nalias: {talker}\n")
        assert server.whole("/completion", **text)["content"] == "Hi"
        assert server.whole("/infill", **infill)["model"] == coder
        lines = server.http.get("/metrics").text.splitlines()
        assert any("/infill" in line and '"200"' in line for line in lines)
