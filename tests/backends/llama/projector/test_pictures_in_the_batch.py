"""Whatever the batch loop and the caches do with a picture, the reply is llama.cpp's own."""

import ctypes
import functools
import io
import random
import threading

import llama_cpp as llama
import numpy as np
import pytest
from llama_cpp import mtmd_cpp as mtmd
from PIL import Image

from backends.llama.context import Context
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.text.media.stand_ins import end_of_last_tile
from tests.support.engine_rig import EXACT, Rig, words
from tests.support.models.miniature import miniature_vocab, write_miniature
from tests.support.models.projector import picture, write_projector

FAMILIES = {  # the model's architecture, and the projector's
    "tiles": ("qwen3moe", "idefics3"),
    "non-causal": ("gemma3", "gemma3"),
    "m-rope": ("qwen3vl", "qwen2vl"),
    "hybrid-m-rope": ("qwen35", "qwen2vl"),
}
PADDED = {"padded": ("qwen3moe", "deepseek4v")}
SLOW = pytest.mark.slow
CAT, DOG = picture(1), picture(2)
ENDING = "<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def make_rig(tmp_path_factory):
    rows = (f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2))
    vocab = miniature_vocab().with_control("<fake_token_around_image>", "<global-img>", *rows)
    vocab.token_for("\n\n")

    @functools.cache
    def files(family):
        folder, (architecture, kind) = tmp_path_factory.mktemp(family), (FAMILIES | PADDED)[family]
        model = write_miniature(folder / "model.gguf", architecture, vocab=vocab)
        return model, write_projector(folder / "mmproj.gguf", model, kind)

    def make(family, limit=0, **options):
        model, path = files(family)
        projector = {"path": str(path), "max_image_tokens": limit}
        return Rig(model, projector=projector, **{"context_size": 2048} | options)

    return make


def asking(question, *pictures):
    return ["<|im_start|>user\n", *pictures, question + ENDING]


def check(rig, generation, parts):
    """Against mtmd's own helper, on a context that holds nothing else."""
    request = pb.LoadRequest(threads=1, attention=EXACT)
    context = Context(rig.context._model, request, rig.sizes)._context
    text = "".join(part if isinstance(part, str) else "<__media__>" for part in parts).encode()
    pictures = [Image.open(io.BytesIO(part)) for part in parts if isinstance(part, bytes)]
    bitmaps = [
        mtmd.mtmd_bitmap_init(*one.size, np.ctypeslib.as_ctypes(np.array(one).ravel()))
        for one in pictures
    ]
    chunks, position = mtmd.mtmd_input_chunks_init(), ctypes.c_int32()
    projector, prompt = rig.projector._context, mtmd.mtmd_input_text(text, len(text), False, True)
    pointers = (ctypes.c_void_p * len(bitmaps))(*bitmaps)
    rig.projector._go_on = lambda: True
    assert not mtmd.mtmd_tokenize(projector, chunks, prompt, pointers, len(bitmaps))
    assert generation.num_prompt_tokens == mtmd.mtmd_helper_get_n_tokens(chunks)
    size = rig.sizes.batch_tokens
    assert not mtmd.mtmd_helper_eval_chunks(projector, context, chunks, 0, 0, size, True, position)
    assert generation.unsent
    for token in generation.unsent:
        logits = llama.llama_get_logits_ith(context, -1)[: len(rig.vocabulary.pieces)]
        assert token.logprob == pytest.approx(
            logits[token.id] - np.logaddexp.reduce(logits), abs=5e-3
        )
        ids = (llama.llama_token * 1)(token.id)
        batch = llama.llama_batch_get_one(ids, 1)
        batch.pos = ctypes.pointer(position)
        assert not llama.llama_decode(context, batch)
        position.value += 1
    llama.llama_free(context)


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[] if name == "m-rope" else SLOW) for name in FAMILIES]
)
def test_a_picture_is_encoded_once_and_never_taken_for_another(make_rig, family):
    rig = make_rig(family)
    first = rig.run(asking("What is it?", CAT))
    num_tiles, picture_end = rig.encoder.num_encoded, end_of_last_tile(first.tokens)
    second = rig.run(asking("And its colour?", CAT))
    assert second.num_cached_tokens >= picture_end
    after_a_question = rig.run(["Look.", CAT, ENDING])
    assert rig.encoder.num_encoded == num_tiles

    other = rig.run(asking("What is it?", DOG))
    assert other.num_cached_tokens <= other.tiles.unread(0)[0].start
    assert rig.encoder.num_encoded == 2 * num_tiles
    check(rig, first, asking("What is it?", CAT))
    check(rig, second, asking("And its colour?", CAT))
    check(rig, after_a_question, ["Look.", CAT, ENDING])
    check(rig, other, asking("What is it?", DOG))


@SLOW
def test_deepseeks_pictures_are_padded_to_its_blocks_wherever_they_stand(make_rig):
    rig, lengths = make_rig("padded"), set()
    for count in range(4):
        parts = ["<|im_start|>" * count, CAT, "<|im_end|>" * count, DOG, ENDING]
        lengths.add(rig.tokenize(parts).media[0].num_tokens)
        check(rig, rig.run(parts), parts)
    assert len(lengths) == 4


@SLOW
@pytest.mark.parametrize("family", FAMILIES)
def test_a_crowd_waits_for_one_reading_of_its_picture(make_rig, family):
    rig, large = make_rig(family), picture(3, (320, 240))
    prompts = [asking(words(10), large) for _ in range(8)]
    crowd = [rig.add(prompt, 3) for prompt in prompts]
    rig.finish()
    assert rig.encoder.num_encoded == len(crowd[0].tiles.unread(0))
    assert sum(one.num_cached_tokens >= end_of_last_tile(one.tokens) for one in crowd) == 7
    check(rig, crowd[-1], prompts[-1])


@SLOW
@pytest.mark.parametrize("family", FAMILIES)
def test_replies_survive_small_batches_a_full_cache_and_clients_that_leave(make_rig, family):
    batching = {"batch_tokens": 20, "parallel": 3, "cache_tokens": 700}
    rig, chance = make_rig(family, context_size=700, batching=batching), random.Random(0)
    pictures, asked = [CAT, DOG, picture(3, (200, 150))], []
    for _ in range(10):
        parts = asking(words(chance.randrange(40)), *chance.sample(pictures, chance.choice([1, 2])))
        asked.append((rig.add(parts, 6), parts))
        for _ in range(chance.randrange(12)):
            rig.step()
        asked[-1][0].cancelled = chance.random() < 0.3
    rig.finish()
    for generation, parts in asked:
        if not generation.cancelled:
            check(rig, generation, parts)


@SLOW
@pytest.mark.parametrize("family", FAMILIES)
def test_the_disk_keeps_pictures_that_lie_across_blocks(make_rig, family, tmp_path):
    cache = {"folder": str(tmp_path), "max_bytes": 2**30}
    large, opening = picture(3, (480, 320)), words(230)  # 600 tokens under M-RoPE
    make_rig(family, prompt_cache=cache).run([opening, *asking("What is it?", large, CAT)])

    rig = make_rig(family, prompt_cache=cache)
    again = rig.run(parts := [opening, *asking("And its colour?", large, CAT)])
    assert again.timing.reading.disk_tokens >= end_of_last_tile(again.tokens)
    assert not rig.encoder.num_encoded
    check(rig, again, parts)

    rig = make_rig(family, prompt_cache=cache)
    check(rig, rig.run(parts := [opening, *asking("What is it?", large, DOG)]), parts)


@SLOW
def test_keys_take_turns_at_the_encoder_however_many_pictures_one_sends(make_rig):
    rig = make_rig("m-rope")
    flood = [rig.add([picture(n), "?"], 1, caller={"key_name": "flood"}) for n in range(8)]
    other = rig.add([picture(8), "?"], 1, caller={"key_name": "other"})
    while not other.over:
        rig.step()
    assert sum(one.over for one in flood) <= 1


@pytest.fixture(scope="module")
def rig(make_rig):
    return make_rig("m-rope")


def held_up(generation):
    """Its tile takes until the first event is set. The second says that it was given up."""
    (tile,), released, dropped = generation.tiles.unread(0), threading.Event(), threading.Event()
    encode = tile.encode

    def slowly(go_on):
        while not released.wait(0.001):
            if not go_on():
                dropped.set()
                break
        return encode(go_on)

    tile.encode = slowly
    return released, dropped


def test_a_reply_flows_while_a_picture_is_encoded_and_its_client_may_leave(rig):
    looking = rig.add(asking("What is it?", picture(4)))
    _, dropped = held_up(looking)
    while not rig.encoder.has_work():
        rig.step()
    talking = rig.add("Hello", 10)
    while not talking.over:
        rig.step()
    assert not looking.unsent

    looking.cancelled = True
    rig.finish()
    assert dropped.is_set()
    check(rig, rig.run(parts := asking("What is it?", picture(4))), parts)


def test_an_encoding_outlives_its_client_if_another_wants_the_picture(rig):
    parts = asking("What is it?", picture(5, (160, 160)))
    leaving = rig.add(parts)
    released, dropped = held_up(leaving)
    while not rig.encoder.has_work():
        rig.step()
    staying, leaving.cancelled = rig.add(parts, 2), True
    rig.step()
    rig.step()
    released.set()
    rig.finish()
    assert not dropped.is_set()
    check(rig, staying, parts)


def test_an_encoder_that_fails_fails_only_its_request(rig):
    def fail(go_on):
        raise WorkerError("No memory.")

    looking, talking = rig.add(asking("What is it?", picture(6))), rig.add("Hello", 3)
    looking.tiles.unread(0)[0].encode = fail
    rig.finish()
    assert (str(looking.outcome), talking.num_reply_tokens) == ("No memory.", 3)


def test_drafts_and_penalties_pass_over_a_picture(rig):
    # The prompt ends as the text before its picture does, so the repeat would go on into that.
    parts = ["abcdefgh" * 4, CAT, "abcdefgh" * 4 + "<|vision_start|>"]
    penalty = {"repeat_penalty": 1.5, "repeat_last_n": -1}
    generation = rig.add(parts, 4, sampling=penalty)
    rig.finish()
    check(rig, generation, parts)


def test_a_limit_and_low_detail_scale_a_picture_down(make_rig, rig):
    def num_tokens(rig, size, **fields):
        media = pb.Media(kind="MEDIA_KIND_IMAGE", data=picture(0, size, "JPEG"), **fields)
        (span,) = rig.tokenize([media]).media
        assert (span.width, span.height) == size
        return span.num_tokens

    markers = len("<|vision_start|><|vision_end|>")
    assert num_tokens(rig, (1024, 256)) == 64 * 16 + markers
    assert num_tokens(rig, (1024, 256), low_detail=True) == 32 * 8 + markers
    assert 80 < num_tokens(make_rig("m-rope", limit=100), (1024, 256)) <= 100


@SLOW
def test_smolvlms_family_gets_fewer_tiles_and_then_only_the_overview(make_rig):
    def num_tiles(rig, size=(300, 300), **fields):
        media = pb.Media(kind="MEDIA_KIND_IMAGE", data=picture(0, size), **fields)
        generation = rig.run([media], 1)
        assert generation.num_reply_tokens == 1
        return len(generation.tiles.unread(0))

    rig = make_rig("tiles")
    assert (num_tiles(rig), num_tiles(rig, low_detail=True)) == (5, 1)
    assert [num_tiles(make_rig("tiles", limit)) for limit in (96, 50, 20, 1)] == [5, 2, 1, 1]
    limited = make_rig("tiles", 50)
    assert {num_tiles(limited, size) for size in [(512, 320), (2000, 100), (3, 90)]} == {2}
