"""Whole models give the answers of llama.cpp's own kernels, up to rounding."""

import re
import subprocess
import sys

import gguf
import numpy as np
import pytest

from backends.llama import native
from backends.llama.context import Context
from backends.llama.kernels.loader import choose_kernels
from backends.llama.memory.sizing import choose_sizes
from backends.llama.model.header import read_header
from backends.llama.model.weights import load_weights
from backends.protocol import worker_pb2 as pb
from backends.text.batching.cache import Slot
from backends.text.batching.scheduler import Chunk
from tests.support.kernels import needs_kernels
from tests.support.models.miniature import ARCHITECTURES, quantize, write_miniature
from tests.support.models.puppet import save
from tests.support.programs import ROOT
from tests.support.workers import collect, running_worker

pytestmark = [needs_kernels, pytest.mark.slow]

SHARED = "It rained all day, and so it went on. " * 4
PROMPTS = [SHARED + ending for ending in ("The", "Nobody came", "A boat drifted by the door")]
KINDS = ("Q4_K_M", "Q5_K_M", "Q8_0", "Q4_0", "Q6_K", "MXFP4_MOE")
WIDTH = 256


def observe(model, **options):
    """Logprobs after prompts that are read together, and then after their cached continuations."""
    with running_worker("backends.llama") as worker:
        facts = worker.load(model, threads=2, context_size=512, **options)
        assert facts.cpu_kernels.startswith("Podium's") != options.get("no_cpu_kernels", False)
        replies = []
        for ending in ("", " and"):
            calls = [worker.start(p + ending, max_tokens=1, top_logprobs=8) for p in PROMPTS]
            replies += map(collect, calls)
        assert all(reply.cached >= 0.8 * len(SHARED) for reply in replies[len(PROMPTS) :])
    return [{rival.id: rival.logprob for rival in reply.tokens[0].top} for reply in replies]


def distance(ours, theirs):
    """The mean difference in the logprobs of the tokens that both find likely."""
    pairs = zip(ours, theirs, strict=True)
    return np.mean([abs(a[token] - b[token]) for a, b in pairs for token in a.keys() & b.keys()])


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [*zip(ARCHITECTURES, [*KINDS[:5], "Q4_K_M", "Q8_0"], strict=True), ("gpt-oss", KINDS[5])],
)
def test_a_miniature_is_as_near_its_full_weights_as_with_llama_cpp(tmp_path, architecture, kind):
    full = write_miniature(tmp_path / "full.gguf", architecture, width=WIDTH)
    model = quantize(full, tmp_path / "model.gguf", kind)

    exact, theirs = (observe(one, no_cpu_kernels=True) for one in (full, model))
    ours = observe(model)

    assert ours != theirs
    assert distance(ours, exact) < 1.3 * distance(theirs, exact) + 0.02


@pytest.mark.parametrize(
    "attention", [{"flash": False}, {"cache_type_k": "q8_0", "cache_type_v": "q8_0"}]
)
def test_attention_that_is_left_to_llama_cpp_works_beside_our_products(tmp_path, attention):
    full = write_miniature(tmp_path / "full.gguf", "gemma3", width=WIDTH)
    model = quantize(full, tmp_path / "model.gguf", "Q4_K_M")

    exact = observe(full, no_cpu_kernels=True)
    theirs = observe(model, attention=attention, no_cpu_kernels=True)

    assert distance(observe(model, attention=attention), exact) < 1.3 * distance(theirs, exact)


def test_an_adapter_has_the_same_effect(tmp_path):
    full = write_miniature(tmp_path / "full.gguf", "qwen3moe", width=WIDTH)
    model = quantize(full, tmp_path / "model.gguf", "Q4_K_M")
    writer, random = gguf.GGUFWriter(tmp_path / "lora.gguf", "qwen3moe"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    for part, shape in (("a", (32, WIDTH)), ("b", (WIDTH, 32))):  # quantised, so ours read them too
        values = random.standard_normal(shape, np.float32) * shape[1] ** -0.5
        kind = gguf.GGMLQuantizationType.Q8_0
        name = f"blk.0.attn_output.weight.lora_{part}"
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    save(writer)
    adapters = [{"path": str(tmp_path / "lora.gguf"), "scale": 2}]

    ours, plain = observe(model, adapters=adapters), observe(model)
    theirs = observe(model, adapters=adapters, no_cpu_kernels=True)

    assert distance(ours, theirs) < distance(ours, plain) / 4


@pytest.mark.parametrize("kind", KINDS[:5])
def test_a_token_is_rounded_alike_in_a_batch_of_any_size(tmp_path, kind):
    full = write_miniature(tmp_path / "full.gguf", "gemma3", width=WIDTH)
    path = quantize(full, tmp_path / "model.gguf", kind)
    native.start()
    choose_kernels(True)
    request = pb.LoadRequest(model=str(path), threads=1, context_size=256)
    sizes = choose_sizes(request, read_header(path), 2**32, swa_full=True)
    context = Context(load_weights(path, sizes.placement, lambda: None), request, sizes)

    def first_logits(num_slots):
        chunks = [Chunk(None, Slot(slot), 0, [65 + slot], 1) for slot in range(num_slots)]
        logits = context.decode(chunks)[0].tobytes()
        context.truncate(-1, 0)
        return logits

    assert len(set(map(first_logits, (1, 2, 5)))) == 1


def test_weights_that_the_kernels_read_stay_mapped(tmp_path, capfd):
    full = write_miniature(tmp_path / "full.gguf", "qwen3moe", width=WIDTH)
    model = quantize(full, tmp_path / "model.gguf", "Q4_K_M")
    capfd.readouterr()
    with running_worker("backends.llama") as worker:
        memory = worker.load(model, threads=1, context_size=512).memory

    assert "CPU_REPACK model buffer" not in capfd.readouterr().err
    assert memory.mapped_bytes == memory.weights_bytes


def test_the_real_model_strays_no_further_from_f16():
    command = [sys.executable, "-m", "bench.divergence", "smollm2-135m", "--passages", "4"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout

    ours, theirs = map(float, re.search(r"([\d.]+) against ([\d.]+)", report).groups())
    assert ours != theirs
    assert 0 < ours / theirs <= 1.05


def test_a_draft_model_does_not_turn_the_kernels_on_again(tmp_path):
    full = write_miniature(tmp_path / "full.gguf", "qwen3moe", width=WIDTH)
    model = quantize(full, tmp_path / "model.gguf", "Q8_0")

    def first_logprob(**options):
        with running_worker("backends.llama") as worker:
            worker.load(model, threads=1, context_size=512, **options)
            return worker.generate(SHARED, max_tokens=1, top_logprobs=1).tokens[0].top[0].logprob

    off = first_logprob(no_cpu_kernels=True)
    assert first_logprob(no_cpu_kernels=True, drafting={"model": str(model)}) == off
    assert first_logprob() != off
