"""A short request ends while long work of each kind goes on."""

import json

import pytest

from tests.support.models.tiny_bert import POSITIONS, write_tiny_bert
from tests.support.server import COMPLETIONS, running_server
from tests.support.streams import add_endless, add_noisy, status_of, streaming
from tests.support.waiting import eventually


def worker_that_loads(server, model):
    before = server.workers()
    server.whole("/v1/backend/load", model=model)
    (worker,) = set(server.workers()) - set(before)
    return worker


def test_a_chat_passes_two_requests_with_many_choices_and_they_stop_with_their_clients(server):
    worker = worker_that_loads(server, model := add_endless(server))

    with streaming(server, model, n=128), streaming(server, model, n=128):
        assert server.complete(model, "x", max_tokens=4).text == "la-di" * 2
        status = status_of(worker)
        assert status.running + status.waiting >= 256

    eventually(lambda: not (status_of(worker).running or status_of(worker).waiting))


@pytest.mark.slow
def test_a_key_that_fills_the_queue_shuts_out_only_itself(tmp_path):
    with running_server(tmp_path, "--api-keys", "busy,other", "--max-queue", "2") as server:
        model = add_endless(server)
        server.http.headers["x-api-key"] = "busy"

        with streaming(server, model), streaming(server, model):
            server.refusal(COMPLETIONS, 429, model=model, prompt="x")
            server.http.headers["x-api-key"] = "other"
            assert server.complete(model, "x", max_tokens=2).text == "la-di"


@pytest.mark.slow
def test_replies_that_share_one_slot_are_those_of_a_lone_run(server):
    model = add_noisy(server, parallel=1)
    asked = {"seed": 1, "temperature": 1, "ignore_eos": True}
    long, short = {"max_tokens": 1500} | asked, {"max_tokens": 8, "prompt": "y"} | asked
    worker = worker_that_loads(server, model)

    with streaming(server, model, **long) as stream:
        passing = server.whole(COMPLETIONS, model=model, **short)
        status = status_of(worker)
        stream.read()

    assert status.running + status.waiting >= 1
    assert passing["choices"] == server.whole(COMPLETIONS, model=model, **short)["choices"]
    assert (
        stream.text
        == server.whole(COMPLETIONS, model=model, prompt="x", **long)["choices"][0]["text"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "field", "rest"),
    [("/v1/embeddings", "input", {}), ("/v1/rerank", "documents", {"query": "a"})],
)
def test_one_word_passes_a_batch(server, path, field, rest):
    file = write_tiny_bert(server.folder / f"{field}.gguf", classifier=bool(rest))
    model = server.add_model(file.name, reranking=bool(rest), context_size=POSITIONS)
    worker, body = worker_that_loads(server, model), {"model": model} | rest
    batch = body | {field: ["a " * (POSITIONS - 8)] * 1000}

    with server.raw_request(path, json.dumps(batch)):
        eventually(lambda: status_of(worker).running)
        server.whole(path, **body | {field: ["word"]})
        assert status_of(worker).running

    eventually(lambda: not status_of(worker).running)
