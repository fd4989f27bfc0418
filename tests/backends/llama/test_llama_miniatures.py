"""The miniatures are fit to test a cache with: real llama.cpp runs them, and history matters."""

import pytest

from backends.protocol import worker_pb2 as pb
from tests.support.models.miniature import ARCHITECTURES, WINDOW, quantize, write_miniature
from tests.support.workers import running_worker

pytestmark = pytest.mark.slow

ENDING = " and so it went on" * (WINDOW // 8)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_reply_depends_on_the_distant_past_and_not_on_the_batches(tmp_path, architecture):
    model = write_miniature(tmp_path / "model.gguf", architecture)
    replies = []
    for batch_tokens in (512, 7):
        with running_worker("backends.llama") as worker:
            worker.load(model, threads=1, context_size=512, batching={"batch_tokens": batch_tokens})
            prompts = [start + ENDING for start in ("It rained all day", "THE SUN CAME OUT!")]
            replies.append([worker.generate(prompt, max_tokens=24) for prompt in prompts])
            rain, sun = replies[-1]
            assert worker.tokenize(rain.text) == rain.ids

    assert (rain.text.isalpha(), rain.reason) == (True, pb.FINISH_REASON_MAX_TOKENS)
    assert rain.ids != sun.ids
    assert [reply.ids for reply in replies[0]] == [rain.ids, sun.ids]


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M"])
def test_a_wide_one_can_be_quantized(tmp_path, kind):
    full = write_miniature(tmp_path / "full.gguf", "qwen3moe", width=256)
    small = quantize(full, tmp_path / "small.gguf", kind)

    assert small.stat().st_size < full.stat().st_size / 5
    with running_worker("backends.llama") as worker:
        worker.load(small, threads=1, context_size=512)
        assert worker.generate("Hello", max_tokens=8).text.isalpha()
