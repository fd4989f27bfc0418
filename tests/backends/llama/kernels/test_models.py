"""Whole models give the answers of llama.cpp's own kernels, up to rounding."""

import re
import subprocess
import sys

import gguf
import numpy as np
import pytest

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

    assert 0.5 < float(re.search(r"([\d.]+) times", report)[1]) <= 1.05
