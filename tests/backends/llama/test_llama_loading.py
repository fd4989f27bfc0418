import re
import sys
from pathlib import Path

import gguf
import grpc
import numpy as np
import psutil
import pytest

from backends.llama.memory.sizing import choose_sizes
from backends.llama.model.header import read_header
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad
from tests.support.models.puppet import add_vocab, byte_vocab, save
from tests.support.models.random_model import (
    TRAINED_CONTEXT,
    write_output_adapter,
    write_random_model,
)
from tests.support.workers import running_worker

PROMPT = list(range(40))
VOCAB_SIZE = len(byte_vocab().keys["tokens"])
YARN = {"rope_scaling": pb.ROPE_SCALING_YARN, "rope_freq_scale": 0.25}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("model") / "model.gguf")


@pytest.fixture(scope="module")
def unloaded():
    with running_worker("backends.llama") as worker:
        yield worker


@pytest.fixture(scope="module")
def baseline(model):
    return logprobs_with(model)


def logprobs_with(model, **options):
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1, **options)
        [token] = worker.generate(PROMPT, max_tokens=1, top_logprobs=VOCAB_SIZE).tokens
    return np.array([rival.logprob for rival in sorted(token.top, key=lambda rival: rival.id)])


def refusal(worker, model, **options):
    with pytest.raises(grpc.RpcError) as caught:
        worker.load(model, **options)
    missing = caught.value.details().startswith("There is no")
    assert caught.value.code().name == ("NOT_FOUND" if missing else "FAILED_PRECONDITION")
    return caught.value.details()


def write_vocabulary(path):
    writer = gguf.GGUFWriter(path, "llama")
    add_vocab(writer, byte_vocab())
    save(writer)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "There is no file"),
        (Path.mkdir, "is a folder"),
        (Path.touch, "is empty"),
        (lambda path: path.write_text("\n<!DOCTYPE html>"), "a web page"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (lambda path: path.write_bytes(b"tjgg\3\0\0\0"), "GGML format"),
        (lambda path: path.write_text("PK"), "not a GGUF file"),
        (lambda path: path.write_bytes(write_random_model(path).read_bytes()[:900]), "damaged"),
        (lambda path: path.write_bytes(write_random_model(path).read_bytes()[:-99]), "it has"),
        (lambda path: write_random_model(path, "novel"), "'novel'.*upgrade Podium"),
        (write_vocabulary, "no weights"),
        (lambda path: write_output_adapter(path, [1]), "may be an adapter"),
    ],
)
def test_each_unusable_file_has_its_own_message(unloaded, tmp_path, write, message):
    write(path := tmp_path / "model.gguf")
    assert re.search(message, refusal(unloaded, path))
    with pytest.raises(grpc.RpcError, match=message):
        unloaded.stub.Inspect(pb.LoadRequest(model=str(path)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_size": 2**31 - 1, "attention": {"cache_type_k": "f32"}}, "GB.*context_size"),
        ({"attention": {"cache_type_k": "q3"}}, "'q3' is not a cache type"),
        ({"attention": {"cache_type_v": "q8_0", "flash": False}}, "flash_attn"),
        ({"adapters": [{"path": "absent.gguf"}]}, "no LoRA adapter absent.gguf"),
    ],
)
def test_an_impossible_option_is_refused(unloaded, model, options, message):
    assert re.search(message, refusal(unloaded, model, **options))


@pytest.mark.parametrize(
    ("options", "context", "cache", "warned"),
    [
        ({}, TRAINED_CONTEXT, 16384, False),
        ({"context_size": -1, "batching": {"parallel": 2}}, TRAINED_CONTEXT, 4096, False),
        ({"context_size": 100, "batching": {"cache_tokens": 300}}, 100, 300, False),
        ({"context_size": 100, "batching": {"cache_tokens": 30}}, 100, 100, True),
        ({"context_size": 10, "batching": {"parallel": 999}}, 10, 1280, True),
        ({"attention": YARN | {"yarn_attn_factor": 2}}, TRAINED_CONTEXT, 16384, True),
        ({"attention": {"yarn_attn_factor": 2}}, TRAINED_CONTEXT, 16384, False),
    ],
)
def test_sizes_follow_the_options(unloaded, model, options, context, cache, warned):
    facts = unloaded.stub.Inspect(pb.LoadRequest(model=str(model), **options))
    assert (facts.context_size, facts.memory.cache_tokens) == (context, cache)
    assert bool(facts.warnings) == warned


def test_scarce_memory_shrinks_the_cache_and_refuses_weights_that_cannot_be_paged(model):
    header = read_header(model)
    scarce = header.weights_bytes - 1
    assert choose_sizes(pb.LoadRequest(context_size=8), header, scarce, 0).memory.cache_tokens == 8
    for placement in ({"mmap": False}, {"mlock": True}):
        with pytest.raises(CannotLoad, match="The weights need"):
            choose_sizes(pb.LoadRequest(context_size=8, placement=placement), header, scarce, 0)


@pytest.mark.parametrize(
    ("architecture", "attention"),
    [("llama", {"cache_type_k": "q8_0", "cache_type_v": "q4_0"}), ("gemma3", {}), ("mamba", {})],
)
def test_inspect_foretells_the_load_and_its_cache(tmp_path, capfd, architecture, attention):
    path = write_random_model(tmp_path / "model.gguf", architecture)
    request = pb.LoadRequest(model=str(path), threads=1, attention=attention)
    with running_worker("backends.llama") as worker:
        facts = worker.stub.Inspect(request)
        assert "model buffer size" not in capfd.readouterr().err
        assert worker.stub.Load(request) == facts
        assert worker.status().progress > 0
    log = capfd.readouterr().err
    assert "model buffer size" in log
    allocated = sum(map(float, re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", log)))
    assert facts.memory.cache_bytes / 2**20 == pytest.approx(allocated, abs=0.011)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("mmap", "mlock"), [(True, False), (False, False), (True, True)])
def test_weights_are_mapped_and_locked_as_asked(model, capfd, mmap, mlock):
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1, placement=pb.Placement(mmap=mmap, mlock=mlock))
        process = Path(f"/proc/{worker.process.pid}")
        assert (str(model) in (process / "maps").read_text()) == (mmap is not False)
        locked = re.search(r"VmLck:\s+[1-9]", (process / "status").read_text())
        assert bool(locked or "failed to mlock" in capfd.readouterr().err) == mlock


@pytest.mark.slow
def test_threads_sets_how_many_threads_compute(model):
    def threads_started(threads):
        with running_worker("backends.llama") as worker:
            worker.load(model, threads=threads)
            process = psutil.Process(worker.process.pid)
            before = process.num_threads()
            call = worker.start(PROMPT, max_tokens=3)
            return max(process.num_threads() for _ in call) - before

    assert threads_started(9) - threads_started(1) >= 6


@pytest.mark.slow
def test_loading_and_embedding_leave_no_idle_threads_to_slow_generation(model):
    def threads_left(threads):
        with running_worker("backends.llama") as worker:
            worker.load(model, threads=threads, task=pb.TASK_EMBED)
            worker.stub.Embed(pb.EmbedRequest(texts=["Hello"]))
            return psutil.Process(worker.process.pid).num_threads()

    assert threads_left(17) - threads_left(1) < 8


@pytest.mark.parametrize(("batch", "steps"), [(1, 40), (8, 5)])
def test_batch_sets_the_tokens_of_a_step(model, baseline, batch, steps):
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1, batching=pb.Batching(batch_tokens=batch))
        before = worker.status().progress
        assert worker.generate(PROMPT, max_tokens=1).ids == [baseline.argmax()]
        assert worker.status().progress - before == pytest.approx(steps, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "attention",
    [
        {"rope_freq_base": 100},
        {"rope_freq_scale": 0.25},
        {"yarn_attn_factor": 2},
        {"cache_type_k": "q4_0"},
    ],
)
def test_attention_settings_change_the_logits(model, baseline, attention):
    assert logprobs_with(model, attention=attention) != pytest.approx(baseline, abs=0.02)


@pytest.mark.slow
def test_each_rope_scaling_has_its_own_effect(model, baseline):
    none = logprobs_with(model, attention=YARN | {"rope_scaling": pb.ROPE_SCALING_NONE})
    assert none == pytest.approx(baseline)
    yarn = logprobs_with(model, attention=YARN)
    for change in (
        {"rope_scaling": pb.ROPE_SCALING_LINEAR},
        {"yarn_ext_factor": 0.3},
        {"yarn_beta_fast": 200},
        {"yarn_beta_slow": 16},
    ):
        changed = logprobs_with(model, attention=YARN | change)
        assert changed != pytest.approx(yarn, abs=0.005), change


@pytest.mark.slow
@pytest.mark.parametrize("flash", [True, False])
def test_flash_attention_is_as_asked_and_keeps_the_answer(model, baseline, capfd, flash):
    assert logprobs_with(model, attention={"flash": flash}) == pytest.approx(baseline, abs=0.05)
    assert re.search(f"flash_attn += {'enabled' if flash else 'disabled'}", capfd.readouterr().err)


def test_gpu_options_without_a_gpu_are_a_log_line(model, baseline, capfd):
    if pytest.importorskip("llama_cpp").llama_supports_gpu_offload():
        pytest.skip("this build has a GPU")
    placement = pb.Placement(gpu_layers=99, main_gpu=1, tensor_split=[1, 2])
    assert logprobs_with(model, placement=placement) == pytest.approx(baseline)
    assert "have no effect" in capfd.readouterr().err


def test_an_adapter_moves_the_logits_by_its_scale(model, baseline, tmp_path):
    adapter = write_output_adapter(tmp_path / "lora.gguf", np.eye(VOCAB_SIZE)[7])

    def gain(scale):
        moved = logprobs_with(model, adapters=[{"path": str(adapter), "scale": scale}]) - baseline
        return moved[7] - moved[0]

    assert abs(unit := gain(1)) > 0.05
    assert gain(-2.5) == pytest.approx(-2.5 * unit, rel=0.01)


def test_an_adapter_for_another_model_is_refused(unloaded, model, tmp_path):
    adapter = write_output_adapter(tmp_path / "lora.gguf", np.ones(VOCAB_SIZE), width=32)
    for path, cause in ((adapter, "incorrect shape"), (model, "general.type")):
        assert cause in refusal(unloaded, model, adapters=[{"path": str(path), "scale": 1}])


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_the_main_type_of_a_split_model_is_that_of_its_weights(tmp_path, small_first_shard):
    kind = gguf.GGMLQuantizationType.Q8_0
    writer = gguf.GGUFWriter(
        tmp_path / "m.gguf", "llama", split_max_tensors=2, small_first_shard=small_first_shard
    )
    for block in range(2):
        weights = gguf.quantize(np.ones((32, 32), np.float32), kind)
        writer.add_tensor(f"blk.{block}.attn_norm.weight", np.ones(32, np.float32))
        writer.add_tensor(f"blk.{block}.attn_q.weight", weights, raw_dtype=kind)
    save(writer)

    assert read_header(min(tmp_path.iterdir())).main_type == kind
