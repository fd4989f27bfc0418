"""Sets up speculative decoding for a model, as far as its load request and its kind allow."""

from collections.abc import Callable, Sequence
from pathlib import Path

import llama_cpp

from backends.llama.context import Context
from backends.llama.draft_model import DraftModel
from backends.llama.memory.fitting import changed
from backends.llama.memory.sizing import FIXED_CONTEXT, ContextSizes, check_fits, choose_sizes
from backends.llama.model.header import read_header
from backends.llama.model.vocabulary import LlamaVocabulary
from backends.llama.model.weights import load_weights, vocabulary_only
from backends.machine import available_memory
from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import add_warning
from backends.protocol.memory import combined
from backends.skeleton.errors import CannotLoad, WorkerError
from backends.text.batching.costs import StepCost
from backends.text.batching.speculation import MOST_REQUESTS_FOR_MODEL, Speculator

# Sizes of one family pad their vocabularies differently, and name spare markers differently.
LEAST_SHARED_VOCABULARY = 0.99


def make_speculator(
    request: pb.LoadRequest,
    facts: pb.ModelFacts,
    pieces: Sequence[bytes],
    context: Context,
    cost: StepCost,
    on_progress: Callable[[], None],
    planned: ContextSizes | None = None,
) -> Speculator | None:
    """A draft model that cannot be used is a warning in `facts`: replies are the same without."""
    if request.drafting.off or not context.can_share:
        if request.drafting.model:
            why = (
                "speculative is off" if context.can_share else "this model cannot take tokens back"
            )
            add_warning(facts, "draft_model", f"draft_model is not used, because {why}.")
        return None
    if request.drafting.model:
        try:
            model = _load_draft_model(request, facts, pieces, planned, on_progress)
            return Speculator(cost, model.draft, model.memory)
        except WorkerError as error:
            add_warning(facts, "draft_model", f"draft_model is not used. {error}")
    return Speculator(cost)


def plan_draft(main: pb.LoadRequest, context_size: int) -> ContextSizes:
    """The draft model is placed first, and the main model in the memory that it leaves."""
    request = _draft_request(main, context_size)
    request.memory_only = True
    header = read_header(Path(main.drafting.model))
    return choose_sizes(request, header, available_memory(), swa_full=True)


def _draft_request(main: pb.LoadRequest, context_size: int) -> pb.LoadRequest:
    # Its cache does not grow, so past a long default only n-grams draft.
    context_size = context_size if main.context_size else min(context_size, FIXED_CONTEXT)
    return pb.LoadRequest(
        context_size=context_size,
        threads=main.threads,
        no_cpu_kernels=main.no_cpu_kernels,
        placement=changed(main.placement, cpu_moe_layers=None, tensor_overrides=None),
        batching=pb.Batching(parallel=MOST_REQUESTS_FOR_MODEL, cache_tokens=context_size),
        budget=main.budget if main.HasField("budget") else None,
    )


def _load_draft_model(
    main: pb.LoadRequest,
    facts: pb.ModelFacts,
    pieces: Sequence[bytes],
    planned: ContextSizes | None,
    on_progress: Callable[[], None],
) -> DraftModel:
    path = Path(main.drafting.model)
    header = read_header(path)
    with vocabulary_only(path) as model:
        own = LlamaVocabulary(model, header).pieces
    num_same = sum(ours == theirs for ours, theirs in zip(own, pieces, strict=False))
    if num_same < LEAST_SHARED_VOCABULARY * max(len(own), len(pieces)):
        raise CannotLoad(f"{path} has another vocabulary. Use a smaller model of the same family.")
    sizes = check_fits(planned or plan_draft(main, facts.context_size), available_memory())
    if sizes.is_recurrent:
        raise CannotLoad(f"{path} is recurrent, so it cannot undo a rejected draft token.")
    weights = load_weights(path, sizes.placement, on_progress)
    try:
        context = Context(weights, _draft_request(main, facts.context_size), sizes)
    except WorkerError:
        llama_cpp.llama_model_free(weights)
        raise
    facts.memory.CopyFrom(combined(facts.memory, sizes.memory))
    return DraftModel(context, sizes, min(len(own), len(pieces)))
