"""A model's entry in a listing: its context length, capabilities and memory."""

from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from backends.protocol.memory import total_bytes
from orchestrator.config.catalog import Model
from orchestrator.service.tasks import supported_tasks

SET_BY_HAND = "set by context_size"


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
    return ModelInfo(
        listed.name,
        description,
        facts.context_size or None,
        names,
        total_bytes(facts.memory) or None,
        listed.config.alias,
        (facts.context_reason or SET_BY_HAND) if facts.context_size else None,
    )
