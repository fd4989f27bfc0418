"""A reply's `timings`, in llama-server's shape, which clients already display."""

from dataclasses import asdict, dataclass

from orchestrator.api.http.bodies import Json
from orchestrator.events import Ended


@dataclass(frozen=True)
class ReplyTimings:
    cache_n: int
    prompt_n: int  # without the cached tokens
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float
    draft_n: int | None = None
    draft_n_accepted: int | None = None


def timings_json(ended: Ended) -> Json:
    usage, times = ended.usage, ended.timings
    num_read = usage.prompt_tokens - usage.cached_tokens
    # The first token comes with the prompt, so llama-server leaves it out of the rate.
    num_steps = max(0, usage.completion_tokens - 1)
    shaped = ReplyTimings(
        usage.cached_tokens,
        num_read,
        *_rates(times.prompt_seconds, num_read),
        usage.completion_tokens,
        *_rates(times.reply_seconds, num_steps),
        *((times.drafted_tokens, times.accepted_draft_tokens) if times.drafted_tokens else ()),
    )
    return {name: value for name, value in asdict(shaped).items() if value is not None}


def _rates(seconds: float, num_tokens: int) -> tuple[float, float, float]:
    """Milliseconds in all and for each token, and tokens a second."""
    ms = max(round(seconds * 1000, 3), 0.001)
    return (ms, ms / num_tokens, 1000 * num_tokens / ms) if num_tokens else (ms, 0, 0)
