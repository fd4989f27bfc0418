"""The cost of a step by its number of tokens, which decides how many draft tokens to check."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

# Drafting must promise this much more speed, since its estimates are rough.
LEAST_GAIN = 1.05
# While requests are answering, a step with a prompt in it may cost this many plain steps.
LONGEST_PAUSE = 16


@dataclass(frozen=True)
class StepCost:
    """In steps of one token. Fixed, not timed, so that a request rounds the same way each time."""

    base: float
    per_token: float
    per_prompt_token: float  # it needs no logits, and a long batch may have faster kernels

    def of(self, num_tokens: int) -> float:
        return 1 if num_tokens == 1 else self.base + self.per_token * num_tokens

    @property
    def tokens_in_a_pause(self) -> int:
        return int((LONGEST_PAUSE - self.base) / self.per_prompt_token)


# Measured on two cores, 300 tokens into a text. With more cores each further token costs less, so
# this errs towards not drafting.
CPU_COST = StepCost(base=0.85, per_token=0.32, per_prompt_token=0.21)
# The same with Podium's kernels, which unpack each weight once for all the tokens of a step.
KERNELS_COST = StepCost(base=0.85, per_token=0.2, per_prompt_token=0.2)
# An estimate: a GPU is bound by reading the weights, which a step does once.
GPU_COST = StepCost(base=1.1, per_token=0.03, per_prompt_token=0.03)


def choose_draft_lengths(
    chances: Sequence[Sequence[float]], num_tokens: int, room: int, cost: StepCost
) -> list[int]:
    """How much of each request's draft to check, for the most tokens in the least time.

    `chances[r][n]` is the chance that request r's draft is right up to and including token n.
    The step has `num_tokens` without drafts. The more that is, the surer a draft has to be.
    """
    offers = sorted(
        ((chance, request) for request, own in enumerate(chances) for chance in own), reverse=True
    )[:room]
    yields = accumulate((chance for chance, _ in offers), initial=float(len(chances)))
    speeds = [tokens / cost.of(num_tokens + count) for count, tokens in enumerate(yields)]
    speeds[0] *= LEAST_GAIN
    lengths = [0] * len(chances)
    for _, request in offers[: speeds.index(max(speeds))]:
        lengths[request] += 1
    return lengths
