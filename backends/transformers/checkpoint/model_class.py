"""Which class runs a checkpoint: one that generates, one that embeds, or one that reranks."""

import transformers

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad

CAUSAL = "AutoModelForCausalLM"
ENCODER_DECODER = "AutoModelForSeq2SeqLM"
BARE = "AutoModel"
CLASSIFIER = "AutoModelForSequenceClassification"
# By the YAML's `type`.
SCORING_CLASSES = {
    "SentenceTransformer": BARE,
    BARE: BARE,
    "CrossEncoder": CLASSIFIER,
    "cross-encoder": CLASSIFIER,
    CLASSIFIER: CLASSIFIER,
}


def choose_model_class(
    request: pb.LoadRequest, config: transformers.PretrainedConfig, *, has_pooling: bool
) -> str:
    """With `embeddings: true`, a model that was saved for generation keeps its own class."""
    requested, saved_as = request.model_class, config.architectures or []
    if request.task == pb.TASK_RERANK:
        return CLASSIFIER
    if requested in SCORING_CLASSES:
        return SCORING_CLASSES[requested]
    if not requested:
        if not request.task and any(n.endswith("ForSequenceClassification") for n in saved_as):
            return CLASSIFIER
        headless = request.task == pb.TASK_EMBED and not any(map(_generates, saved_as))
        if has_pooling or headless or _is_encoder(config):
            return BARE
    return _generating_class(request.model, config, requested)


def _generating_class(model: str, config: transformers.PretrainedConfig, requested: str) -> str:
    auto = ENCODER_DECODER if config.is_encoder_decoder else CAUSAL
    saved_as = config.architectures or []
    if not _has_generating_class(config, auto):
        raise CannotLoad(
            f"{model} is a {config.model_type} model, which cannot generate text from text. "
            "Use a causal model such as Llama, or an encoder-decoder such as T5."
        )
    if requested and requested not in (auto, *filter(_generates, saved_as)):
        raise CannotLoad(
            f"type is {requested!r}, which this backend cannot use for {model}. "
            f"Remove type from the model's YAML, or set it to {auto}."
        )
    if not requested and saved_as and not any(map(_generates, saved_as)):
        raise CannotLoad(
            f"{model} was saved as a {saved_as[0]}, which cannot generate text. "
            f"Use another model, or set type: {auto} to try it anyway."
        )
    return auto


def _has_generating_class(config: transformers.PretrainedConfig, auto: str) -> bool:
    if auto in getattr(config, "auto_map", ()):
        return True
    kind = type(config)
    if config.is_encoder_decoder:
        return kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    return kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not _is_encoder(config)


def _is_encoder(config: transformers.PretrainedConfig) -> bool:
    """BERT and its kin have a causal class too, which suits only weights trained as a decoder."""
    decodes = config.is_encoder_decoder or getattr(config, "is_decoder", False)
    return type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not decodes


def _generates(class_name: str) -> bool:
    """A class that transformers does not know is the checkpoint's own, and may."""
    known = getattr(transformers, class_name, None)
    return known is None or bool(known.can_generate())
