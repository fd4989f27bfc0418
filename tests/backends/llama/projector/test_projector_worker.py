"""A projector in a real worker: its facts, its refusals, sound, and its place on a GPU."""

import sys
from unittest.mock import Mock

import grpc
import pytest

from backends.llama.backend import LlamaBackend
from backends.llama.projector import reader
from backends.protocol import worker_pb2 as pb
from backends.protocol.channel import ERROR_DETAILS
from backends.protocol.memory import total_bytes
from backends.skeleton.errors import BadRequest, InputTooLong
from tests.support.engine_rig import Rig, words
from tests.support.gpus import fake_gpus, held_bytes
from tests.support.models.media import audio_file, tone
from tests.support.models.miniature import miniature_vocab, write_miniature
from tests.support.models.projector import picture, write_projector
from tests.support.workers import collect, running_worker, segments, with_media


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    vocab = miniature_vocab().with_keys(add_bos_token=True)
    return write_miniature(tmp_path_factory.mktemp("seer") / "model.gguf", "qwen3vl", vocab=vocab)


def projector_for(model, family, **options):
    return {"path": str(write_projector(model.with_stem(family), model, family, **options))}


def start(worker, *parts, **fields):
    request = segments(parts)
    ids = with_media(worker.stub.Tokenize(request), request)
    return worker.stub.Generate(pb.GenerateRequest(token_ids=ids, max_tokens=8, **fields))


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    details = pb.ErrorDetails.FromString(dict(caught.value.trailing_metadata())[ERROR_DETAILS])
    return details.media_part, caught.value.details()


def test_inspecting_tells_the_senses_and_counts_the_memory(model):
    def inspect(**fields):
        return LlamaBackend().inspect(pb.LoadRequest(model=str(model), context_size=256, **fields))

    blind, seeing = inspect(), inspect(projector=projector_for(model, "qwen2vl"))
    hearing = inspect(projector=projector_for(model, "ultravox"), memory_only=True)
    assert set(seeing.capabilities) - set(blind.capabilities) == {pb.CAPABILITY_SEE}
    assert set(hearing.capabilities) - set(blind.capabilities) == {pb.CAPABILITY_HEAR}
    added = total_bytes(seeing.memory) - total_bytes(blind.memory)
    assert added == seeing.memory.projector_bytes > model.with_stem("qwen2vl").stat().st_size


def test_a_wrong_projector_is_named_as_the_cause(model):
    def failure(call, **projector):
        facts = call(pb.LoadRequest(model=str(model), context_size=256, projector=projector))
        assert pb.CAPABILITY_GENERATE in facts.capabilities
        assert pb.CAPABILITY_SEE not in facts.capabilities
        return facts.projector_fault

    backend, other = LlamaBackend(), projector_for(model, "gemma3", width=96)
    for call in backend.inspect, lambda request: backend.load(request, lambda: None).facts:
        assert "width 96, and the model takes 64" in failure(call, **other)
    listed = backend.inspect(pb.LoadRequest(model=str(model), projector=other, memory_only=True))
    assert pb.CAPABILITY_SEE not in listed.capabilities
    assert "There is no projector" in failure(backend.inspect, path="missing.gguf")
    assert "is no projector" in failure(backend.inspect, path=str(model))
    unknown = projector_for(model, "gemma3", metadata={"clip.projector_type": "newer"})
    assert "newer" in failure(backend.inspect, **unknown)


@pytest.mark.slow
def test_a_picture_on_a_gpu_is_counted_answered_resumed_and_refused(model, tmp_path):
    with running_worker("backends.llama", **fake_gpus(tmp_path, 2**29)) as worker:
        limited = projector_for(model, "qwen2vl") | {"max_image_tokens": 100}
        memory = worker.load(model, context_size=512, threads=1, projector=limited).memory
        assert held_bytes(tmp_path)[0] == pytest.approx(memory.gpus[0].used_bytes, rel=0.01)

        request = segments(["<|im_start|>See ", picture(), "<|im_end|> "])
        request.plain.add(start=request.text.index("<|im_end|>"), end=len(request.text))
        prompt = worker.stub.Tokenize(request)
        (span,) = prompt.media
        assert (span.start, span.width, span.height) == (len("BMSee "), 96, 64)
        assert bytes(prompt.ids[span.start + span.num_tokens :]) == b"<|im_end|> "
        assert b"<|vision_start|><|vision_end|>" in b"".join(worker.pieces(prompt.ids))

        whole = collect(start(worker, "See ", picture(), "?"))
        resumed = collect(start(worker, "See ", picture(), "?", resume={"ids": whole.ids[:3]}))
        assert resumed.ids == whole.ids[3:]
        assert resumed.cached > span.num_tokens

        part, message = refusal(lambda: start(worker, picture(), "and", b"text"))
        assert part == "parts[2]"
        assert message.startswith("The picture in parts[2] cannot be used.")
        assert "token id" in refusal(lambda: worker.generate(list(prompt.ids)))[1]
        with_media(prompt, request).media[0].media.data = picture(1)
        swapped = pb.GenerateRequest(token_ids=prompt)
        assert "not those that Tokenize" in refusal(lambda: list(worker.stub.Generate(swapped)))[1]


@pytest.mark.slow
def test_the_estimate_holds_for_the_largest_picture(model, tmp_path):
    with running_worker("backends.llama", **fake_gpus(tmp_path, 2**29)) as worker:
        limited = projector_for(model, "qwen2vl") | {"max_image_tokens": 2600}
        memory = worker.load(model, context_size=4096, threads=1, projector=limited).memory
        (at_load,) = held_bytes(tmp_path)
        collect(start(worker, picture(0, (800, 800)), "?"))
        assert at_load < held_bytes(tmp_path)[0] <= memory.gpus[0].used_bytes


@pytest.mark.slow
def test_a_projector_that_hears_takes_sound_and_no_picture(model):
    def sound(samples, kind="wav"):
        return pb.Media(kind=pb.MEDIA_KIND_AUDIO, data=audio_file(samples, 16000, kind))

    with running_worker("backends.llama") as worker:
        worker.load(model, context_size=512, threads=1, projector=projector_for(model, "ultravox"))
        hum, silence = sound(tone(1, 16000)), sound(0 * tone(1, 16000))
        (span,) = worker.stub.Tokenize(segments([hum])).media
        assert span.seconds == 1

        # The prompt ends with the sound, so its last embedding gives the first logits.
        heard, other = (collect(start(worker, one, top_logprobs=0)) for one in (hum, silence))
        assert heard.tokens[0].logprob != other.tokens[0].logprob
        assert collect(start(worker, hum, "What is it?")).cached == 1 + span.num_tokens
        assert "cannot see" in refusal(lambda: start(worker, picture()))[1]
        noise = pb.Media(kind=pb.MEDIA_KIND_AUDIO, data=b"noise")
        assert "The sound in parts[0]" in refusal(lambda: start(worker, noise))[1]


def test_no_picture_is_decoded_for_a_prompt_that_cannot_fit(model, monkeypatch):
    rig = Rig(model, projector=projector_for(model, "qwen2vl"), context_size=256)
    pictures, decode = [picture(seed) for seed in range(12)], Mock(wraps=reader.decode)
    monkeypatch.setattr(reader, "decode", decode)

    too_long = rig.tokenize(pictures)
    assert len(too_long.ids) > 256
    assert len(rig.tokenize([pictures[0], words(300)]).ids) > 256
    assert not decode.called

    for _ in range(2):
        assert rig.tokenize(pictures[:2]).media == too_long.media[:2]
    assert decode.call_count == 2
    with pytest.raises(BadRequest, match=r"in parts\[1\].*cut off"):
        rig.tokenize([pictures[0], pictures[2][:-60]])


@pytest.mark.slow
def test_no_sound_is_decoded_once_the_context_is_full(model):
    rig = Rig(model, projector=projector_for(model, "ultravox"), context_size=256)
    noise = pb.Media(kind=pb.MEDIA_KIND_AUDIO, data=b"noise")
    hum = pb.Media(kind=pb.MEDIA_KIND_AUDIO, data=audio_file(tone(1, 16000), 16000))

    for parts in ([*[hum] * 100, noise], [noise, words(300)]):
        with pytest.raises(InputTooLong, match="context holds 256"):
            rig.tokenize(parts)


@pytest.mark.slow
def test_the_opening_token_counts_in_the_padding_of_deepseeks_pictures(model):
    rig = Rig(model, projector=projector_for(model, "deepseek4v"), context_size=512)

    (tile,) = rig.run([picture()], 1).tiles.unread(0)

    rows = tile.encode(lambda: True).rows
    assert (tile.start, (rows == rows[0]).all(axis=1)[:4].tolist()) == (1, [1, 1, 0, 0])


def test_a_model_that_numbers_its_pictures_gets_each_ones_number(model):
    rig = Rig(model, projector=projector_for(model, "hunyuanvl"), context_size=512)
    parts = [picture(1), picture(2), "and", picture(1)]

    spans = rig.tokenize(parts).media
    tiles = rig.run(parts, 1).tiles.unread(0)
    first, second, third = (tile.encode(lambda: True) for tile in tiles)

    assert len({span.num_tokens for span in spans}) == 1
    assert [one.offsets[3, 1] for one in (first, second, third)] == [0, 1, 2]
    assert (first.rows == third.rows).all()
    assert (first.rows != second.rows).any()


@pytest.mark.slow
def test_without_pyav_the_usual_sounds_are_still_heard(model, monkeypatch):
    files = {kind: audio_file(tone(1, 44100), 44100, kind) for kind in ("wav", "mp3", "flac")}
    ogg, long = audio_file(tone(1, 16000), 16000, "ogg"), audio_file([0] * 60100, 100)
    rig = Rig(model, projector=projector_for(model, "ultravox"), context_size=512)
    monkeypatch.setitem(sys.modules, "av", None)

    def parts(file):
        return [pb.Media(kind=pb.MEDIA_KIND_AUDIO, data=file)]

    for file in files.values():
        assert rig.tokenize(parts(file)).media[0].seconds == pytest.approx(1, abs=0.1)
    assert rig.projector.decode_sound(files["wav"], 2).std() == pytest.approx(
        tone(1, 16000).std(), rel=0.05
    )
    assert rig.run(parts(files["wav"]), 1).num_reply_tokens == 1
    for file in ogg, picture(), files["wav"][:30], files["wav"][:78], b"ID3", b"fLaC" + bytes(99):
        with pytest.raises(BadRequest, match="no wav, mp3 or flac file"):
            rig.tokenize(parts(file))
    with pytest.raises(BadRequest, match="longer than the limit of 600"):
        rig.tokenize(parts(long))
