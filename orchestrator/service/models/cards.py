"""A model's entry in a listing: its context length, capabilities and memory."""

from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import total_bytes
from orchestrator.config.catalog import Model
from orchestrator.service.tasks import supported_tasks

SET_BY_HAND = "set by context_size"
_INPUTS = {
    "text": {
        pb.CAPABILITY_GENERATE,
        pb.CAPABILITY_EMBED,
        pb.CAPABILITY_RERANK,
        pb.CAPABILITY_SPEAK,
        pb.CAPABILITY_DRAW,
    },
    "image": {pb.CAPABILITY_SEE},
    "audio": {pb.CAPABILITY_HEAR, pb.CAPABILITY_TRANSCRIBE},
}


@dataclass(frozen=True)
class ModelInfo:
    """A field is None while its value is not known."""

    name: str
    description: str
    context_length: int | None
    capabilities: list[str] | None
    memory_bytes: int | None
    alias_of: str | None
    context_reason: str | None = None  # why context_length is what it is
    input_modalities: list[str] | None = None


def model_info(listed: Model, served: Model, facts: pb.ModelFacts | None) -> ModelInfo:
    """For an alias, `served` is its target."""
    description = listed.config.description or served.config.description or ""
    if facts is None:
        configured = max(0, served.config.context_size or 0)
        reason = SET_BY_HAND if configured else None
        return ModelInfo(
            listed.name, description, configured or None, None, None, listed.config.alias, reason
        )
    names = [task.name for task in supported_tasks(facts)]
    if pb.CAPABILITY_GENERATE in facts.capabilities:
        names += ["completion", "tools"]
    if pb.CAPABILITY_CONSTRAINTS in facts.capabilities:
        names.append("structured_output")
    if pb.CAPABILITY_SEE in facts.capabilities:
        names.append("vision")
    return ModelInfo(
        listed.name,
        description,
        facts.context_size or None,
        names,
        total_bytes(facts.memory) or None,
        listed.config.alias,
        (facts.context_reason or SET_BY_HAND) if facts.context_size else None,
        input_modalities(facts),
    )


def input_modalities(facts: pb.ModelFacts) -> list[str]:
    """Of `text`, `image` and `audio`, those that the model takes."""
    return [name for name, some in _INPUTS.items() if not some.isdisjoint(facts.capabilities)]
