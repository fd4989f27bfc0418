"""The facts of a checkpoint that embeds or reranks, and then, if asked, the running model."""

from collections.abc import Callable
from threading import Event

import torch
from transformers import PreTrainedModel

from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.errors import CannotLoad
from backends.text.model import choose_context_size
from backends.text.scoring import InputLimit, requested_pooling
from backends.torch_device import TorchPlacement
from backends.transformers.checkpoint.model_class import CLASSIFIER
from backends.transformers.checkpoint.reader import Checkpoint
from backends.transformers.fitting import fit_model
from backends.transformers.options import unhonoured
from backends.transformers.scoring import POOLINGS, Embedder, Reranker
from backends.transformers.sizing import (
    default_context_reason,
    estimate_scoring_memory,
    position_table_size,
    trained_context_size,
)

DEFAULT_BATCH_TOKENS = 2048
CPU_BATCH_TOKENS = 512  # a newcomer waits for the end of a batch


class ScoringLoader:
    def __init__(
        self, request: pb.LoadRequest, checkpoint: Checkpoint, place: TorchPlacement | None = None
    ) -> None:
        """`place` is for weights that also generate, and have one already."""
        self._request, self._checkpoint = request, checkpoint
        self._reranks = checkpoint.class_name == CLASSIFIER
        self._batch_tokens = request.batching.batch_tokens or DEFAULT_BATCH_TOKENS
        self._pooling = (
            requested_pooling(request, POOLINGS) or checkpoint.sentence.pooling or "mean"
        )
        self._check()
        self.facts, self._place = self._plan(place)
        if not (self._place.gpu or request.batching.batch_tokens):
            self._batch_tokens = CPU_BATCH_TOKENS

    def load(self, on_progress: Callable[[], None]) -> LoadedModel:
        torch.set_num_threads(self._request.threads or usable_cores())
        return self.start(self._checkpoint.load_weights(self._place.dtype, on_progress))

    def start(self, model: PreTrainedModel) -> LoadedModel:
        """Tries it once: a model that cannot run should fail now, and not on every request."""
        checkpoint, facts = self._checkpoint, self.facts
        limit = InputLimit(facts.context_size, facts.trained_context_size)
        with checkpoint.reading("model"):
            parts = (facts, model.to(self._place.device), checkpoint.tokenizer, limit)
            if self._reranks:
                # A classifier with no padding token cannot find the ends in a batch.
                pads = getattr(checkpoint.text_config, "pad_token_id", None) is not None
                reranker = Reranker(*parts, self._batch_tokens if pads else 1)
                reranker.rerank(pb.RerankRequest(query="a", documents=["a"]), Event())
                return reranker
            pooling, lowercase = POOLINGS[self._pooling], checkpoint.sentence.lowercase
            embedder = Embedder(*parts, self._batch_tokens, pooling, lowercase)
            embedder.embed(pb.EmbedRequest(texts=["a"]), Event())
            return embedder

    def _check(self) -> None:
        name, config = self._checkpoint.name, self._checkpoint.config
        if self._reranks and config.num_labels > 2:
            raise CannotLoad(
                f"{name} sorts text into {config.num_labels} classes, so it cannot rerank. "
                "Use a cross-encoder, which gives one score."
            )
        if unknown := self._checkpoint.sentence.unknown_modules:
            raise CannotLoad(
                f"{name} needs the sentence-transformers module {unknown[0]}, which this backend "
                "lacks. Use a GGUF build of the model."
            )
        if self._pooling not in POOLINGS:
            raise CannotLoad(
                f"{name} is pooled by {self._pooling!r}, which this backend lacks. "
                f"To use another way, set parameters.pooling to one of {', '.join(POOLINGS)}."
            )

    def _plan(self, place: TorchPlacement | None) -> tuple[pb.ModelFacts, TorchPlacement]:
        checkpoint, config = self._checkpoint, self._checkpoint.text_config
        # RoBERTa and its kin leave two rows of their table unused, as their tokenizers know.
        tokenizers_limit = int(checkpoint.tokenizer.model_max_length)
        longest = trained_context_size(config)
        longest = tokenizers_limit if tokenizers_limit == longest - 2 else longest
        requested = self._request.context_size
        size = choose_context_size(requested or checkpoint.sentence.max_tokens, longest)
        warnings = unhonoured(self._request)
        if size > longest and position_table_size(config):
            warnings.append(
                f"context_size was lowered from {size} to {longest}: "
                "the model has no more positions."
            )
            size = longest
        parameters = checkpoint.count_parameters()

        def estimate(tokens: int, number_bytes: int, *, on_gpu: bool) -> pb.MemoryEstimate:
            batch = max(tokens, self._batch_tokens)
            return estimate_scoring_memory(config, parameters, batch, number_bytes, on_gpu=on_gpu)

        reason = default_context_reason(checkpoint.sentence.max_tokens or longest)
        fit = fit_model(self._request, estimate, checkpoint.config.dtype, size, reason, place)
        task = pb.CAPABILITY_RERANK if self._reranks else pb.CAPABILITY_EMBED
        twice = checkpoint.tokenizer.encode("a", add_special_tokens=False) * 2
        facts = pb.ModelFacts(
            capabilities=[task, pb.CAPABILITY_TOKENIZE],
            vocabulary=pb.Vocabulary(adds_leading_space=" " in checkpoint.tokenizer.decode(twice)),
            architecture=checkpoint.config.model_type,
            context_size=fit.context_size,
            context_reason=fit.context_reason,
            trained_context_size=longest,
            memory=fit.memory,
            warnings=[*fit.place.warnings, *warnings],
        )
        return facts, fit.place
