"""The llama.cpp backend: it plans a model's memory, loads it, and builds its engine."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from backends.llama import native
from backends.llama.cache_growth import CacheGrowth
from backends.llama.context import Context
from backends.llama.drafting import make_speculator
from backends.llama.engine import LlamaEngine
from backends.llama.kernels.loader import choose_kernels
from backends.llama.layout import ContextLayout, memory_of, plan_layout
from backends.llama.memory.fitting import is_offloaded
from backends.llama.memory.sizing import (
    DEFAULT_BATCH_TOKENS,
    ContextSizes,
    check_fits,
)
from backends.llama.model.header import GgufHeader
from backends.llama.model.sampling_defaults import with_sampling_defaults
from backends.llama.model.vocabulary import LlamaVocabulary
from backends.llama.model.weights import load_weights, vocabulary_only
from backends.llama.pooling import PoolingContext
from backends.llama.projector.library import Projector
from backends.llama.projector.planning import check_belongs
from backends.llama.projector.reader import ProjectorReader
from backends.llama.prompt_cache import file_versions, open_prompt_cache, why_off
from backends.llama.scoring import LlamaScorer
from backends.machine import available_memory, usable_cores
from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning, add_warning, warning_fields
from backends.protocol.memory import combined
from backends.skeleton.backend import Backend, LoadedModel
from backends.skeleton.errors import CannotLoad, FatalError, WorkerError
from backends.skeleton.grants import Grants
from backends.skeleton.heartbeat import heartbeat
from backends.text.batching.boundaries import Boundaries
from backends.text.batching.costs import CPU_COST, GPU_COST, KERNELS_COST, StepCost, on_cpu
from backends.text.media.encoder import TileEncoder
from backends.text.model import TextModel
from backends.text.prompt_cache.disk_cache import DiskCache
from backends.text.prompt_cache.model import CachingTextModel
from backends.text.scoring import AlsoEmbeds

GPU_WARM_UP_TOKENS = 64


class LlamaBackend(Backend):
    def __init__(self) -> None:
        native.start()
        # The controller makes room for what Inspect said, so Load must not plan anew.
        self._promised: tuple[object, ContextLayout] | None = None

    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        checked = layout = plan_layout(request)
        try:
            if layout.projector:
                check_belongs(layout.projector.header, layout.header)
        except WorkerError as fault:
            checked = layout.without_projector(fault)
        if request.memory_only:  # the load tries the projector all the same
            self._promised = _identity(request), layout
            return pb.ModelFacts(
                capabilities=checked.capabilities,
                context_size=layout.contexts[0].context_size,
                context_reason=layout.contexts[0].context_reason,
                cpu_kernels=layout.kernels.description,
                memory=combined(layout.memory, layout.draft.memory)
                if layout.draft
                else layout.memory,
            )
        with vocabulary_only(Path(request.model)) as model:
            return _facts(request, checked, LlamaVocabulary(model, layout.header))

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        promised, self._promised = self._promised, None
        layout = (
            promised[1] if promised and promised[0] == _identity(request) else plan_layout(request)
        )
        choose_kernels(not request.no_cpu_kernels)  # another model may have been inspected since
        check_fits(layout.contexts[0], available_memory())
        versions = file_versions(request)
        model = load_weights(Path(request.model), layout.contexts[0].placement, on_progress)
        sizes, plan = layout.generation, layout.projector
        media = None
        try:
            if plan:
                media = ProjectorReader(Projector(plan, model, layout.header, on_progress), plan)
        except WorkerError as fault:
            layout = layout.without_projector(fault)
        # Clearing the cache takes a while, and leaves Python free meanwhile.
        with ThreadPoolExecutor(1) as aside:
            reading = aside.submit(LlamaVocabulary, model, layout.header)
            context = Context(model, request, sizes) if sizes else None
            if context:
                _warm_up(context, layout, on_progress)
        vocabulary = reading.result()
        facts = _facts(request, layout, vocabulary)
        uses: list[LoadedModel] = []
        if sizes and context:
            disk = open_prompt_cache(request, layout.header, sizes, context, versions, on_progress)
            if disk:
                facts.capabilities.append(pb.CAPABILITY_FLUSH_CACHE)
            uses.append(
                _text_model(
                    request, facts, vocabulary, context, sizes, layout, disk, media, on_progress
                )
            )
        if layout.pooling and layout.purpose.pooling:
            pooling = PoolingContext(
                model,
                request,
                layout.pooling,
                layout.purpose.pooling,
                beside_generation=bool(context),
            )
            _warm_up(pooling, layout, on_progress)
            uses.append(LlamaScorer(facts, layout.header, vocabulary, pooling))
        return AlsoEmbeds(*uses) if len(uses) > 1 else uses[0]


def _text_model(
    request: pb.LoadRequest,
    facts: pb.ModelFacts,
    vocabulary: LlamaVocabulary,
    context: Context,
    sizes: ContextSizes,
    layout: ContextLayout,
    disk: DiskCache | None,
    media: ProjectorReader | None,
    on_progress: Callable[[], None],
) -> TextModel:
    cost = _step_cost(request, layout, sizes)
    speculator = make_speculator(
        request, facts, vocabulary.pieces, context, cost, on_progress, layout.draft
    )
    grants = Grants(has_budget=request.HasField("budget"))
    fixed = memory_of(speculator, layout.projector)
    growth, boundaries = CacheGrowth(context, sizes, grants, fixed), Boundaries(vocabulary)
    encoder = TileEncoder(layout.projector.kept_bytes) if layout.projector else None
    engine = LlamaEngine(context, sizes, cost, speculator, growth, boundaries, disk, encoder)
    return CachingTextModel(facts, vocabulary, engine, grants, disk, media)


def _step_cost(request: pb.LoadRequest, layout: ContextLayout, sizes: ContextSizes) -> StepCost:
    header = layout.header
    if sizes.memory.gpus and is_offloaded(sizes.placement, header.size("block_count")):
        return GPU_COST
    cost = KERNELS_COST if layout.kernels.serves(header.main_type) else CPU_COST
    # For each batch of a prompt, a GPU fetches the weights that lie on the CPU.
    if sizes.memory.gpus or sizes.batch_tokens > DEFAULT_BATCH_TOKENS:
        return cost
    return on_cpu(
        cost,
        request.threads or usable_cores(),
        header.size("embedding_length"),
        has_experts=header.size("expert_count") > 1,
        attends_fully=not (sizes.window or sizes.is_recurrent),
    )


def _warm_up(
    context: Context | PoolingContext, layout: ContextLayout, on_progress: Callable[[], None]
) -> None:
    """What a first evaluation compiles or pages in would otherwise pass for a hang."""
    try:
        with heartbeat(on_progress):
            context.warm_up(GPU_WARM_UP_TOKENS if layout.memory.gpus else 1)
    except (FatalError, WorkerError) as error:
        raise CannotLoad(
            f"The model fails on its first tokens. {error} If it is on a GPU, lower gpu_layers or "
            "context_size.",
            keys=["gpu_layers", "context_size"],
        ) from error


def _identity(request: pb.LoadRequest) -> object:
    plain = pb.LoadRequest()
    plain.CopyFrom(request)
    plain.memory_only = False
    path = Path(request.model)
    return plain, path.exists() and path.stat().st_mtime_ns


def _facts(
    request: pb.LoadRequest, layout: ContextLayout, vocabulary: LlamaVocabulary
) -> pb.ModelFacts:
    header, sizes = layout.header, layout.contexts[0]
    facts = pb.ModelFacts(
        capabilities=layout.capabilities,
        architecture=header.architecture,
        context_size=sizes.context_size,
        context_reason=sizes.context_reason,
        cpu_kernels=layout.kernels.description,
        trained_context_size=header.size("context_length"),
        chat_templates=header.chat_templates,
        vocabulary=vocabulary.facts,
        memory=layout.memory,
        projector_fault=layout.projector_fault,
        **warning_fields(
            [
                *sizes.warnings,
                *_rope_warnings(request.attention, header),
                *why_off(request, header, sizes),
            ]
        ),
    )
    if layout.projector_fault:
        add_warning(facts, "mmproj", f"The model takes only text. {layout.projector_fault}")
    return with_sampling_defaults(facts, header, request.model)


def _rope_warnings(attention: pb.Attention, header: GgufHeader) -> Iterator[str]:
    if attention.HasField("yarn_ext_factor") and attention.yarn_ext_factor >= 0:
        extrapolates = attention.yarn_ext_factor > 0
    elif attention.rope_scaling:
        extrapolates = attention.rope_scaling == pb.ROPE_SCALING_YARN
    else:
        extrapolates = header.size("rope.scaling.type") == "yarn"
    if extrapolates and attention.HasField("yarn_attn_factor"):
        yield OptionWarning(
            "yarn_attn_factor",
            "yarn_attn_factor has no effect: under YaRN, llama.cpp works it out from "
            "rope_freq_scale. Remove it, or set yarn_ext_factor to 0.",
        )
