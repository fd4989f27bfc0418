"""Requests for embeddings that take turns in one context get what each would get alone."""

from itertools import cycle
from threading import Event

import numpy as np
import pytest

from backends.llama.backend import LlamaBackend
from backends.protocol import worker_pb2 as pb
from backends.skeleton.steps import steps_of
from tests.support.models.miniature import write_miniature
from tests.support.models.random_model import write_random_model

LONG, OTHER = "the quick brown fox " * 9, "jumps over the lazy dog " * 7
REQUESTS = [pb.EmbedRequest(texts=texts) for texts in ([LONG, "a"], [OTHER], ["word " * 5] * 4)]


@pytest.fixture(scope="module", params=["llama", pytest.param("qwen35", marks=pytest.mark.slow)])
def model(request, tmp_path_factory):
    write = write_random_model if request.param == "llama" else write_miniature
    path = write(tmp_path_factory.mktemp("model") / "model.gguf", request.param)
    options = {"threads": 1, "context_size": 256, "batching": {"batch_tokens": 32}}
    load = pb.LoadRequest(model=str(path), task=pb.TASK_EMBED, **options)
    return LlamaBackend().load(load, lambda: None)


def numbers(reply):
    return np.frombuffer(b"".join(vector.unit for vector in reply.vectors), "<f4")


def test_short_texts_are_embedded_between_the_chunks_of_long_ones(model):
    calls = [steps_of(model.embed, request, Event()) for request in REQUESTS]
    replies = {}
    for index in cycle(range(len(calls))):
        try:
            next(calls[index])
        except StopIteration as end:
            replies.setdefault(index, end.value)
        if len(replies) == len(calls):
            break

    assert next(iter(replies)) == 2
    for index, request in enumerate(REQUESTS):
        alone = model.embed(request, Event())
        assert numbers(replies[index]) == pytest.approx(numbers(alone), abs=1e-4)


def test_a_long_text_that_is_given_up_half_read_is_not_finished_for_the_next(model):
    alone = [*steps_of(model.embed, REQUESTS[1], Event())]
    given_up = steps_of(model.embed, REQUESTS[0], Event())
    next(given_up)
    given_up.close()

    assert len([*steps_of(model.embed, REQUESTS[1], Event())]) == len(alone) > 1
