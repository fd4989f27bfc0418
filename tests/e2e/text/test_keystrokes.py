"""What an editor's cancelled request has read stays cached, on every kind of cache."""

import json

import pytest

from tests.support.models.infill import with_qwen_markers
from tests.support.models.miniature import miniature_vocab, write_miniature
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PREFIX = "".join(f"value_{number} = {number * 37}\n" for number in range(250))
BODY = {
    "input_prefix": PREFIX,
    "input_suffix": "\nprint(value_1)\n" * 20,
    "input_extra": [{"filename": "other.py", "text": "import os\n" * 30}],
    "ignore_eos": True,
    "n_predict": 8,
}


@pytest.fixture(params=["qwen3moe", "qwen35", "gemma3", "mamba2"])
def model(server, request):
    path = server.folder / f"{request.param}-{request.node.originalname}.gguf"
    write_miniature(path, request.param, vocab=with_qwen_markers(miniature_vocab()))
    name = server.add_model(path.name, context_size=16384, parameters={"batch": 16})
    yield name
    server.post("/backend/shutdown", model=name)


def status(server, model):
    workers = server.http.get("/backend/ps").json()["workers"]
    return next(worker for worker in workers if worker["name"] == model)


def test_each_keystroke_reads_only_from_near_the_cursor(server, model):
    endless = BODY | {"model": model, "prompt": "re", "n_predict": -1, "stream": True}
    with server.http.stream("POST", "/infill", json=endless) as abandoned:
        next(abandoned.iter_lines())
    eventually(lambda: not status(server, model)["running"])

    for typed in ("ret", "retu", "r", "return value_2 + value_3"):
        reply = server.whole("/infill", model=model, prompt=typed, **BODY)
        assert reply["timings"]["prompt_n"] < len(BODY["input_suffix"]) + len(typed) + 32
    moved = server.whole("/infill", model=model, **BODY | {"input_prefix": "another file"})
    assert moved["tokens_cached"] >= len(BODY["input_extra"][0]["text"])

    server.post("/backend/shutdown", model=model)
    cold = server.whole("/infill", model=model, prompt=typed, **BODY)
    assert (cold["tokens_cached"], cold["content"]) == (0, reply["content"])


def test_half_a_prompt_is_kept(server, model):
    body = BODY | {"model": model, "input_prefix": PREFIX * 2}
    server.whole("/v1/backend/load", model=model)
    with server.raw_request("/infill", json.dumps(body | {"prompt": "re"})):
        eventually(lambda: status(server, model)["cached_tokens"] > 500)
    eventually(lambda: not status(server, model)["running"])
    num_read = status(server, model)["cached_tokens"]

    reply = server.whole("/infill", prompt="ret", **body)

    assert 500 < num_read < 2 * len(PREFIX)
    assert reply["tokens_cached"] == num_read
