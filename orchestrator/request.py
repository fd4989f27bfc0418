"""The one request type that every dialect translates into."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.conversation import Conversation, OutputConstraints
from orchestrator.notice import Notice


@dataclass(frozen=True)
class Edit:
    """A text, and what to do to it."""

    input: str
    instruction: str


TokenIds = tuple[int, ...]
Prompt = Conversation | Edit | str | TokenIds


@dataclass(frozen=True)
class Request:
    model: str
    prompts: tuple[Prompt, ...]
    choices_per_prompt: int = 1
    # Those of `config.settings.DEFAULTS` that the client set.
    settings: Mapping[str, object] = field(default_factory=dict)
    stop: tuple[str, ...] = ()
    demands: OutputConstraints = field(default_factory=OutputConstraints)
    # Whether to go on with a final assistant message. None leaves it to the kind of template.
    continue_final: bool | None = None
    top_logprobs: int | None = None  # None asks for no log-probabilities at all
    notices: tuple[Notice, ...] = ()  # what the dialect had to ignore
