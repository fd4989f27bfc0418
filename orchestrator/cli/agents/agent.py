"""What an agent is told about the server, and the command that starts it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

# Keep-alives do not reset a limit on a whole request, and may be turned off.
TIMEOUT_MS = 24 * 60 * 60 * 1000
# The agents read the key from here, since other users can see a command line.
KEY_VARIABLE = "PODIUM_AGENT_KEY"


@dataclass(frozen=True)
class ServedModel:
    base_url: str  # without /v1
    api_key: str
    name: str
    context_length: int
    chars_per_token: float  # of English
    sees: bool = False

    @property
    def max_output_tokens(self) -> int:
        """The part of the context that an agent keeps free for a reply, or for its summary."""
        return min(self.context_length // 4, 32_000)

    def estimate_tokens(self, num_chars: int) -> int:
        return round(num_chars / self.chars_per_token)


@dataclass(frozen=True)
class Invocation:
    arguments: Sequence[str]
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Agent:
    title: str
    npm_package: str
    instruction_chars: int  # the size of its system prompt and its own tools
    # Adds the model to the user's own arguments and environment.
    configure: Callable[[ServedModel, Invocation], Invocation]
