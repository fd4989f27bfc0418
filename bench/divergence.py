"""How far a quantised model strays from its F16 model, with Podium's kernels and without."""

import argparse
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from backends.llama import native
from backends.llama.context import Context
from backends.llama.kernels.loader import choose_kernels
from backends.llama.memory.sizing import choose_sizes
from backends.llama.model.header import read_header
from backends.llama.model.weights import load_weights
from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.text.batching.cache import Slot
from backends.text.batching.scheduler import Chunk
from bench.errors import BenchError
from gallery.errors import GalleryError
from gallery.install.installer import install
from gallery.sources.index import find_entry

MODELS = Path(__file__).parents[1] / ".cache" / "test-models"
PASSAGE_TOKENS = 256
# Every passage is read in these steps, so that a prompt, a batch and single tokens all count.
STEPS = (216, 8, 8, 8, *[1] * 16)
LIMIT = 1.05


@dataclass(frozen=True)
class Divergence:
    """Mean KL divergences from the F16 model, in nats."""

    ours: float
    theirs: float


def measure_divergence(name: str, num_passages: int) -> Divergence:
    entry = find_entry(name)
    if not entry.podium_import:
        raise BenchError(f"{name} is not imported, so no F16 model can be made of it.")
    as_f16 = entry.podium_import.model_copy(update={"type": "f16", "size_bytes": 0})
    full = entry.model_copy(update={"name": f"{name}-f16", "podium_import": as_f16})
    quantised, reference = (
        install(one, MODELS, lambda _: None).with_suffix(".gguf") for one in (entry, full)
    )
    native.start()
    expected = _logprobs(reference, num_passages, kernels=False)
    ours, theirs = (
        float(
            (np.exp(expected) * (expected - _logprobs(quantised, num_passages, on))).sum(1).mean()
        )
        for on in (True, False)
    )
    return Divergence(ours, theirs)


def _logprobs(path: Path, num_passages: int, kernels: bool) -> NDArray[np.float32]:
    """The passages are from Python's own manual, which has both prose and code."""
    if not (chosen := choose_kernels(kernels)).library and kernels:
        raise BenchError(f"The CPU kernels are {chosen.description}.")
    request = pb.LoadRequest(
        model=str(path), context_size=PASSAGE_TOKENS, no_cpu_kernels=not kernels
    )
    sizes = choose_sizes(request, read_header(path), available_memory())
    model = load_weights(path, sizes.placement, lambda: None)
    context = Context(model, request, sizes)
    context.resize(replace(sizes.shape, num_outputs=PASSAGE_TOKENS), 0)
    rows = []
    for text in sorted(set(topics.values()), key=len, reverse=True)[:num_passages]:
        tokens, position = _tokenize(model, text.encode()), 0
        for length in STEPS:
            part = tokens[position : position + length]
            chunk = Chunk(None, Slot(0), position, part, length)  # type: ignore[arg-type]
            rows += [row - np.logaddexp.reduce(row, dtype=float) for row in context.decode([chunk])]
            position += length
        context.truncate(0, 0)
    return np.array(rows, np.float32)


def _tokenize(model: llama.llama_model_p, text: bytes) -> list[int]:
    tokens, vocab = (llama.llama_token * len(text))(), llama.llama_model_get_vocab(model)
    assert vocab is not None
    return list(
        tokens[: llama.llama_tokenize(vocab, text, len(text), tokens, len(text), True, False)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.divergence", description=__doc__)
    parser.add_argument("model", nargs="+", help="gallery models that are imported")
    parser.add_argument(
        "--passages", type=int, choices=range(1, 33), default=8, metavar="N", help="default: 8"
    )
    options = parser.parse_args()
    ratios = []
    for name in options.model:
        try:
            found = measure_divergence(name, options.passages)
        except (BenchError, GalleryError) as error:
            sys.exit(str(error))
        ratios.append(found.ours / found.theirs)
        print(f"{name}: {found.ours:.5f} against {found.theirs:.5f} nats, {ratios[-1]:.3f} times")
    if max(ratios) > LIMIT:
        sys.exit(f"That is above the limit of {LIMIT}.")


if __name__ == "__main__":
    main()
