"""The estimate beside what a load takes, and the context that follows from it."""

import math
import re
import sys

import gguf
import numpy as np
import psutil
import pytest

from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import ram_bytes, total_bytes
from tests.support.gpus import fake_gpus, held_bytes
from tests.support.models.miniature import ARCHITECTURES, quantize, write_miniature
from tests.support.models.puppet import add_vocab, byte_vocab
from tests.support.workers import running_worker

MB, GIB = 10**6, 2**30


@pytest.fixture(scope="module")
def unloaded():
    with running_worker("backends.llama") as worker:
        yield worker


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_miniature(tmp_path_factory.mktemp("model") / "model.gguf", "qwen3moe")


def inspect(worker, model, **options):
    return worker.stub.Inspect(pb.LoadRequest(model=str(model), memory_only=True, **options))


def write_gemma_4_31b_cache(path):
    """Its attention is that of Gemma 4 31B. The rest is narrow, and the weights are a hole."""
    width, sliding = 32, [n % 6 != 5 for n in range(60)]
    writer, vocab = gguf.GGUFWriter(path, "gemma4"), byte_vocab()
    add_vocab(writer, vocab)
    sizes = {"context_length": 262144, "block_count": 60, "embedding_length": width}
    sizes |= {"feed_forward_length": width, "embedding_length_per_layer_input": 0}
    sizes |= {"attention.head_count": 32, "attention.sliding_window": 1024}
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        sizes |= {key: 512, f"{key}_swa": 256}
    for key, size in sizes.items():
        writer.add_uint32(f"gemma4.{key}", size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_head_count_kv([16 if slides else 4 for slides in sliding])
    writer.add_array("gemma4.attention.sliding_window_pattern", sliding)
    shapes = {"token_embd": (len(vocab.keys["tokens"]), width), "output_norm": (width,)}
    shapes["rope_freqs"] = (256,)
    for n, slides in enumerate(sliding):
        head, kv_heads = (256, 16) if slides else (512, 4)
        layer = dict.fromkeys(("attn_k", "attn_v"), (kv_heads * head, width))
        layer |= {"attn_q": (32 * head, width), "attn_output": (width, 32 * head)}
        layer |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (head,))
        layer |= dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), (width, width))
        for norm in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"):
            layer[norm] = (width,)
        shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
    for name, shape in shapes.items():
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype(np.float32), 4 * math.prod(shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        file.truncate(file.tell() + 32 + sum(4 * math.prod(shape) for shape in shapes.values()))
    return path


def test_gemma_4_31b_takes_the_cache_that_llama_server_gives_it(unloaded, tmp_path):
    model = write_gemma_4_31b_cache(tmp_path / "model.gguf")

    memory = inspect(unloaded, model, context_size=8192).memory

    assert memory.cache_bytes / GIB == pytest.approx(1.8, abs=0.01)


def test_the_default_context_is_the_trained_one_and_costs_nothing_at_first(unloaded, plain):
    default, short = (inspect(unloaded, plain, context_size=size) for size in (0, 4096))

    assert (default.context_size, default.context_reason) == (131072, "the model's trained length")
    assert total_bytes(default.memory) == total_bytes(short.memory)


@pytest.mark.parametrize("megabytes", [40, 100, 300])
def test_the_default_context_is_cut_to_what_fits(unloaded, plain, megabytes):
    facts = inspect(unloaded, plain, budget={"ram_bytes": megabytes * MB})

    assert facts.context_reason == "cut from the trained 131,072 tokens to fit in main memory"
    at_full_length = inspect(unloaded, plain, context_size=facts.context_size).memory
    assert 0.6 < total_bytes(at_full_length) / (megabytes * MB) < 0.85


def test_a_fixed_cache_limits_a_default_context(unloaded, plain):
    facts = inspect(unloaded, plain, batching={"cache_tokens": 20_000})

    assert (facts.context_size, facts.memory.allocated_tokens) == (20_000, 20_000)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_estimate_is_what_a_load_takes_of_each_device(tmp_path, capfd, architecture):
    model = write_miniature(tmp_path / "model.gguf", architecture, width=256)
    gpus = fake_gpus(tmp_path / "gpus", 900 * MB, 900 * MB)
    options = {"threads": 1, "context_size": 16384, "placement": {"gpu_layers": 3, "mmap": False}}
    with running_worker("backends.llama", **gpus) as worker:
        memory = inspect(worker, model, **options).memory
        assert held_bytes(tmp_path / "gpus") == [0, 0]
        worker.load(model, **options)
        worker.generate("x" * 600, max_tokens=2)

        on_gpus = [gpu.used_bytes for gpu in memory.gpus]
        assert on_gpus == pytest.approx(held_bytes(tmp_path / "gpus"), rel=0.01)
    sizes = re.findall(r"(?:CPU\w*|_Host) +\w+ buffer size = +([\d.]+) MiB", capfd.readouterr().err)
    assert ram_bytes(memory) / 2**20 == pytest.approx(sum(map(float, sizes)), rel=0.01)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="macOS compresses memory")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_estimate_is_within_a_tenth_of_what_the_process_takes(tmp_path, plain, architecture):
    model = write_miniature(tmp_path / "model.gguf", architecture, width=512)
    with running_worker("backends.llama") as worker:
        # A step that fills its batch, as buffers that are never touched take no memory.
        batching = {"checkpoint_bytes": 0, "batch_tokens": 520}
        memory = inspect(worker, model, threads=1, batching=batching).memory
        before = psutil.Process(worker.process.pid).memory_info().rss
        worker.load(model, threads=1, batching=batching)
        worker.generate("x" * 4000, max_tokens=2)

        taken = psutil.Process(worker.process.pid).memory_info().rss - before
    assert total_bytes(memory) == pytest.approx(taken, rel=0.1)


@pytest.mark.slow
def test_repacked_weights_are_not_counted_as_mapped(tmp_path, capfd):
    source = write_miniature(tmp_path / "source.gguf", "qwen3moe", width=256)
    model = quantize(source, tmp_path / "model.gguf", "Q4_0")
    capfd.readouterr()
    with running_worker("backends.llama") as worker:
        unasked = inspect(worker, model, no_cpu_kernels=True).memory
        memory = worker.load(model, threads=1, placement={"mmap": True}, no_cpu_kernels=True).memory
    if not (
        repacked := re.findall(
            r"CPU_[A-Z]{3,} model buffer size = +([\d.]+)", capfd.readouterr().err
        )
    ):
        pytest.skip("llama.cpp repacks nothing for this processor")

    copied_bytes = memory.weights_bytes - memory.mapped_bytes
    assert copied_bytes / 2**20 == pytest.approx(float(repacked[0]), abs=0.01)
    assert memory.mapped_bytes > unasked.mapped_bytes == 0


@pytest.mark.slow
def test_flash_attention_stays_on_when_some_layers_are_on_the_cpu(tmp_path, plain, capfd):
    with running_worker("backends.llama", **fake_gpus(tmp_path, 900 * MB)) as worker:
        facts = worker.load(plain, placement={"gpu_layers": 3}, batching={"parallel": 40})

    log = capfd.readouterr().err
    assert "Flash Attention enabled" in log
    assert "set to disabled" not in log
    assert list(facts.warnings) == ["parallel was lowered to its limit of 31."]


@pytest.mark.slow
def test_a_dense_model_gives_up_context_before_it_gives_up_layers(tmp_path):
    model = write_miniature(tmp_path / "model.gguf", "gemma3", width=256)
    with running_worker("backends.llama", **fake_gpus(tmp_path / "large", 900 * MB)) as worker:
        (needed,) = inspect(worker, model, context_size=10240).memory.gpus
    gpus = fake_gpus(tmp_path / "small", int(needed.used_bytes / 0.89))
    with running_worker("backends.llama", **gpus) as worker:
        facts = inspect(worker, model)

    assert facts.memory.placement == "all 7 layers on TEST0"
    assert 8192 <= facts.context_size < 16384
