"""Puts the parts together behind the worker contract."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from backends.llama import native
from backends.llama.context import Context
from backends.llama.costs import CPU_COST, GPU_COST
from backends.llama.drafting import make_speculator
from backends.llama.engine import LlamaEngine
from backends.llama.header import Header, read_header
from backends.llama.huge_pages import worth_copying
from backends.llama.pooling import PoolingContext
from backends.llama.purpose import Purpose, choose_purpose
from backends.llama.sampling_defaults import with_sampling_defaults
from backends.llama.scoring import LlamaScorer
from backends.llama.sizing import PoolingSizes, Sizes, choose_pooling_sizes, choose_sizes
from backends.llama.vocabulary import LlamaVocabulary
from backends.llama.weights import load_weights, vocabulary_only
from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import Backend, LoadedModel
from backends.skeleton.errors import CannotLoad
from backends.text.model import TextModel
from backends.text.scoring import AlsoEmbeds


@dataclass(frozen=True)
class Layout:
    """The contexts that a model gets: one to generate, one to embed or rerank, or both."""

    header: Header
    purpose: Purpose
    generation: Sizes | None
    pooling: PoolingSizes | None

    @property
    def contexts(self) -> list[Sizes]:
        return [sizes for sizes in (self.generation, self.pooling) if sizes]

    @property
    def memory(self) -> pb.MemoryEstimate:
        first, *others = (sizes.memory for sizes in self.contexts)
        total = pb.MemoryEstimate()
        total.CopyFrom(first)
        for other in others:  # the weights are shared
            total.cache_bytes += other.cache_bytes
            gpu_share = other.gpu_bytes / (other.weights_bytes + other.cache_bytes)
            total.gpu_bytes += int(other.cache_bytes * gpu_share)
        return total


class LlamaBackend(Backend):
    def __init__(self) -> None:
        native.start()

    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        layout = _measure(request)
        if request.memory_only:
            return pb.ModelFacts(
                capabilities=layout.purpose.capabilities,
                context_size=layout.contexts[0].context_size,
                memory=layout.memory,
            )
        with vocabulary_only(Path(request.model)) as model:
            return _facts(request, layout, LlamaVocabulary(model, layout.header))

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        layout = _measure(request)
        if not request.placement.HasField("mmap"):
            request.placement.mmap = not worth_copying(layout.memory, available_memory())
        model = load_weights(Path(request.model), request.placement, on_progress)
        sizes = layout.generation
        # Clearing the cache takes a while, and leaves Python free meanwhile.
        with ThreadPoolExecutor(1) as aside:
            reading = aside.submit(LlamaVocabulary, model, layout.header)
            context = Context(model, request, sizes) if sizes else None
        vocabulary = reading.result()
        facts = _facts(request, layout, vocabulary)
        uses: list[LoadedModel] = []
        if sizes and context:
            cost = GPU_COST if sizes.memory.gpu_bytes >= sizes.memory.weights_bytes else CPU_COST
            pieces = vocabulary.pieces
            speculator = make_speculator(request, facts, pieces, context, cost, on_progress)
            uses.append(TextModel(facts, vocabulary, LlamaEngine(context, sizes, cost, speculator)))
        if layout.pooling and layout.purpose.pooling:
            pooling = PoolingContext(model, request, layout.pooling, layout.purpose.pooling)
            uses.append(LlamaScorer(facts, layout.header, vocabulary, pooling))
        return AlsoEmbeds(*uses) if len(uses) > 1 else uses[0]


def _measure(request: pb.LoadRequest) -> Layout:
    header = read_header(Path(request.model))
    if header.metadata.get("tokenizer.ggml.model", "none") in ("none", "no_vocab"):
        raise CannotLoad(
            f"{request.model} has no vocabulary: it may be an adapter, a projector or a later "
            "part of a split model. Name the model's own (first) file in parameters.model."
        )
    if not header.weights_bytes:
        raise CannotLoad(f"{request.model} holds a vocabulary but no weights. Download the model.")
    purpose = choose_purpose(request, header)
    free_ram, free_gpu = available_memory(), native.free_gpu_bytes()
    generation = pooling = None
    if purpose.pooling:
        pooling = choose_pooling_sizes(request, header, free_ram, free_gpu)
        free_ram -= 0 if pooling.memory.gpu_bytes else pooling.memory.cache_bytes
    if purpose.generates:
        generation = choose_sizes(request, header, free_ram, free_gpu)
    return Layout(header, purpose, generation, pooling)


def _facts(request: pb.LoadRequest, layout: Layout, vocabulary: LlamaVocabulary) -> pb.ModelFacts:
    header, sizes = layout.header, layout.contexts[0]
    facts = pb.ModelFacts(
        capabilities=layout.purpose.capabilities,
        architecture=header.architecture,
        context_size=sizes.context_size,
        trained_context_size=header.size("context_length"),
        chat_templates=header.chat_templates,
        vocabulary=vocabulary.facts,
        memory=layout.memory,
        warnings=[*sizes.warnings, *_rope_warnings(request.attention, header)],
    )
    return with_sampling_defaults(facts, header, request.model)


def _rope_warnings(attention: pb.Attention, header: Header) -> Iterator[str]:
    if attention.HasField("yarn_ext_factor") and attention.yarn_ext_factor >= 0:
        extrapolates = attention.yarn_ext_factor > 0
    elif attention.rope_scaling:
        extrapolates = attention.rope_scaling == pb.ROPE_SCALING_YARN
    else:
        extrapolates = header.size("rope.scaling.type") == "yarn"
    if extrapolates and attention.HasField("yarn_attn_factor"):
        yield (
            "yarn_attn_factor has no effect: under YaRN, llama.cpp works it out from "
            "rope_freq_scale. Remove it, or set yarn_ext_factor to 0."
        )
