"""Chooses whether a GGUF generates, embeds or reranks, from its header and the YAML."""

from dataclasses import dataclass

from backends.llama.model.header import GgufHeader
from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad
from backends.text.model import CAPABILITIES
from backends.text.scoring import requested_pooling

# llama.cpp's numbers for the ways in which a text's tokens become one row.
MEAN, CLS, LAST, RANK = 1, 2, 3, 4
POOLINGS = {"mean": MEAN, "cls": CLS, "last": LAST, "rank": RANK}


@dataclass(frozen=True)
class Purpose:
    generates: bool
    pooling: int | None  # None for a model that neither embeds nor reranks

    @property
    def capabilities(self) -> list[pb.Capability.ValueType]:
        capabilities = (
            [*CAPABILITIES, pb.CAPABILITY_PROBE_CACHE]
            if self.generates
            else [pb.CAPABILITY_TOKENIZE]
        )
        if self.pooling:
            capabilities.append(
                pb.CAPABILITY_RERANK if self.pooling == RANK else pb.CAPABILITY_EMBED
            )
        return capabilities


def choose_purpose(request: pb.LoadRequest, header: GgufHeader) -> Purpose:
    own = header.size("pooling_type")
    own = own if own in POOLINGS.values() else None
    generates = header.is_causal and not own
    if generates and not request.task:
        return Purpose(generates=True, pooling=None)

    pooling = POOLINGS.get(requested_pooling(request, POOLINGS) or "", own)
    has_classifier = bool(header.tensor_names & {"cls.weight", "cls.output.weight"})
    unasked_reranker = has_classifier and not pooling and not request.task
    if request.task != pb.TASK_RERANK and pooling != RANK and not unasked_reranker:
        return Purpose(generates, pooling or MEAN)
    # The tensors of a split model may lie in any part.
    if not has_classifier and header.metadata.get("split.count", 1) <= 1:
        raise CannotLoad(
            f"{request.model} has no classifier, so it cannot rerank. Use a reranker's GGUF, "
            "or remove reranking and parameters.pooling from the model's YAML."
        )
    return Purpose(generates=False, pooling=RANK)
