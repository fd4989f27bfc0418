"""Loads a checkpoint: its facts first, and then, if asked, the running model."""

from collections.abc import Callable
from functools import partial

import torch

from backends.machine import usable_cores
from backends.protocol import worker_pb2 as pb
from backends.protocol.load_warnings import OptionWarning, warning_fields
from backends.skeleton.backend import LoadedModel
from backends.text.batching.costs import CPU_COST, CPU_STEP_TOKENS, GPU_COST
from backends.text.model import CAPABILITIES, TextModel, choose_context_size
from backends.text.scoring import AlsoEmbeds
from backends.transformers.checkpoint.reader import Checkpoint
from backends.transformers.checkpoint.vocabulary import TransformersVocabulary
from backends.transformers.decoder import TorchDecoder, TorchNetwork
from backends.transformers.engine import TurnTakingEngine
from backends.transformers.fitting import fit_model
from backends.transformers.options import unhonoured
from backends.transformers.scoring_loader import ScoringLoader
from backends.transformers.sizing import (
    default_context_reason,
    estimate_memory,
    position_table_size,
    trained_context_size,
)

DEFAULT_PARALLEL = 16
GPU_CHUNK_TOKENS = 512


def open_checkpoint(request: pb.LoadRequest) -> "CheckpointLoader | ScoringLoader":
    checkpoint = Checkpoint(request)
    return (CheckpointLoader if checkpoint.generates else ScoringLoader)(request, checkpoint)


class CheckpointLoader:
    def __init__(self, request: pb.LoadRequest, checkpoint: Checkpoint) -> None:
        self._request, self._checkpoint = request, checkpoint
        config = checkpoint.text_config
        context_size, warnings = self._choose_context_size()
        self._fit = fit_model(
            request,
            partial(estimate_memory, config, checkpoint.count_parameters()),
            checkpoint.config.dtype,
            context_size,
            default_context_reason(trained_context_size(config)),
        )
        self._place = self._fit.place
        embeds = request.task == pb.TASK_EMBED and not checkpoint.encoder_decoder
        self._embedding = ScoringLoader(request, checkpoint, self._place) if embeds else None
        with checkpoint.reading("tokenizer"):
            self._vocabulary = TransformersVocabulary(
                checkpoint.tokenizer,
                checkpoint.text_config.vocab_size,
                checkpoint.end_tokens,
                encoder_decoder=checkpoint.encoder_decoder,
            )
        self.facts = self._describe(warnings)

    def load(self, on_progress: Callable[[], None]) -> LoadedModel:
        checkpoint, batching = self._checkpoint, self._request.batching
        torch.set_num_threads(self._request.threads or usable_cores())
        model = checkpoint.load_weights(self._place.dtype, on_progress)
        with checkpoint.reading("model"):
            on_gpu = bool(self._place.gpu)
            chunk_tokens = batching.batch_tokens or (
                GPU_CHUNK_TOKENS if on_gpu else CPU_STEP_TOKENS
            )
            network = TorchNetwork(
                model.to(self._place.device), chunk_tokens, checkpoint.decoder_start
            )
            # A model that cannot run should fail now, and not on every request.
            prompt = self._vocabulary.frame([])
            TorchDecoder(network, len(prompt)).evaluate(prompt)
        engine = TurnTakingEngine(
            lambda generation: TorchDecoder(network, generation.num_prompt_tokens),
            batching.parallel or DEFAULT_PARALLEL,
            GPU_COST if on_gpu else CPU_COST,
            network.chunk_tokens,
            self.facts.context_size,
        )
        text = TextModel(
            self.facts, self._vocabulary, engine, encoder_decoder=checkpoint.encoder_decoder
        )
        return (
            AlsoEmbeds(text, self._embedding.start(model.base_model)) if self._embedding else text
        )

    def _describe(self, warnings: list[str]) -> pb.ModelFacts:
        checkpoint, config = self._checkpoint, self._checkpoint.text_config
        layers = self._request.placement.gpu_layers
        if self._place.gpu and 0 < layers < getattr(config, "num_hidden_layers", 0):
            message = (
                f"gpu_layers is {layers}, but the transformers backend puts every layer on the "
                "GPU. Set it to 0 to stay on the CPU."
            )
            warnings.append(OptionWarning("gpu_layers", message))
        capabilities = list(CAPABILITIES)
        if checkpoint.encoder_decoder:
            capabilities.remove(pb.CAPABILITY_HEAL)  # its reply does not continue the prompt
        if self._embedding:
            capabilities.append(pb.CAPABILITY_EMBED)
        elif self._request.task == pb.TASK_EMBED:
            warnings.append("embeddings was ignored: an encoder-decoder model cannot embed here.")
        return pb.ModelFacts(
            capabilities=capabilities,
            architecture=checkpoint.config.model_type,
            context_size=self._fit.context_size,
            context_reason=self._fit.context_reason,
            trained_context_size=trained_context_size(config),
            chat_templates=checkpoint.chat_templates,
            vocabulary=self._vocabulary.facts,
            memory=self._fit.memory,
            **warning_fields([*self._place.warnings, *warnings, *unhonoured(self._request)]),
        )

    def _choose_context_size(self) -> tuple[int, list[str]]:
        checkpoint, requested = self._checkpoint, self._request.context_size
        size = choose_context_size(requested, trained_context_size(checkpoint.text_config))
        limit = position_table_size(checkpoint.text_config)
        if limit and checkpoint.encoder_decoder:
            limit -= len(checkpoint.decoder_start[1:])  # a forced first token takes a position
        if not limit or size <= limit:
            return size, []
        warning = (
            f"context_size was lowered from {size} to {limit}: the model has no more positions."
        )
        return limit, [OptionWarning("context_size", warning)] if requested > 0 else []
