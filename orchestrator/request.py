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


@dataclass(frozen=True)
class SourceFile:
    name: str
    text: str


@dataclass(frozen=True)
class Infill:
    """The text on both sides of a cursor. The reply is what belongs between them."""

    prefix: str
    suffix: str
    # Oldest first. Unless this is None, the prompt is laid out as a repository, and cut to fit.
    other_files: tuple[SourceFile, ...] | None = None


@dataclass(frozen=True)
class LineLimits:
    """0 is no limit."""

    min_indent: int = 0  # the reply ends before a later line with fewer spaces and tabs
    max_seconds: float = 0  # from its first token; it then ends with the line


TokenIds = tuple[int, ...]
Prompt = Conversation | Edit | Infill | str | TokenIds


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
    raw: bool = False  # the YAML's completion template, reply prefix, cuts and trims do not apply
    line_limits: LineLimits = LineLimits()
    infill_sampler: bool = False
    explains: bool = False  # `Started` has the explanation, and `Ended` what the edits removed
    replaces_stopwords: bool = False  # `stop` replaces those of the YAML that are no markers
    # The context that the client counts on. A model that holds less is loaded with more, if it can.
    context_size: int = 0
    truncates: bool = False  # a conversation that does not fit loses its oldest messages
    # An earlier exchange, to go before the prompt. Unless this is None, `Ended` has the new one.
    earlier_tokens: TokenIds | None = None
    template: str = ""  # one of Ollama's, in place of the model's
