"""The cost of a step by its number of tokens, which decides how many draft tokens to check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf

# Drafting must promise this much more speed, since its estimates are rough.
LEAST_GAIN = 1.05
# While requests are answering, a step with a prompt in it may cost this many plain steps.
LONGEST_PAUSE = 16
# The replies of one key, or of one request, may add this many plain steps to a step of others.
LARGEST_SHARE = 2.5
# Below this many tokens a chunk of a prompt costs much more for each.
LEAST_CHUNK = 32


@dataclass(frozen=True)
class StepCost:
    """In steps of one token. Fixed, not timed, so that a request rounds the same way each time."""

    base: float
    per_token: float
    per_prompt_token: float  # it needs no logits, and a long batch may have faster kernels
    step_tokens: float = inf  # the most of a prompt in any step, as a newcomer waits for its end
    doubling_depth: float = inf  # how far into a text attention costs as much as all the rest

    def of(self, num_tokens: int) -> float:
        return 1 if num_tokens == 1 else self.base + self.per_token * num_tokens

    @property
    def tokens_in_a_pause(self) -> int:
        return int((LONGEST_PAUSE - self.base) / self.per_prompt_token)

    @property
    def answers_in_a_share(self) -> int:
        return int(LARGEST_SHARE / self.per_token)

    def depth_factor(self, position: int) -> float:
        return 1 + position / self.doubling_depth

    def of_prompt(self, num_tokens: int, position: int) -> float:
        """What these add to a step."""
        return num_tokens * self.per_prompt_token * self.depth_factor(position)

    def chunk_tokens(self, position: int, pause_tokens: int | None) -> float:
        """The most of a prompt in one step. `pause_tokens` is for one that answers wait for."""
        most = min(pause_tokens or inf, self.step_tokens)
        least = min(most, LEAST_CHUNK if pause_tokens else 2 * LEAST_CHUNK)
        return max(least, most / self.depth_factor(position))


# Measured on two cores, 300 tokens into a text. With more cores each further token costs less, so
# this errs towards not drafting.
CPU_COST = StepCost(base=0.85, per_token=0.32, per_prompt_token=0.21)
# The same with Podium's kernels, which unpack each weight once for all the tokens of a step.
KERNELS_COST = StepCost(base=0.85, per_token=0.2, per_prompt_token=0.2)
# An estimate: a GPU is bound by reading the weights, which a step does once.
GPU_COST = StepCost(base=1.1, per_token=0.03, per_prompt_token=0.03)

# With more threads, or with experts that each see a part of the batch, a CPU needs longer chunks.
CPU_STEP_TOKENS, STEP_TOKENS_PER_THREAD = 128, 16
# In a dense model, by a count of operations, and as measured on two cores.
DOUBLING_DEPTH_PER_WIDTH = 2.5
# About one layer in so many attends to the whole text in a hybrid or sliding-window model.
LAYERS_PER_FULL_ATTENTION = 4


def on_cpu(
    cost: StepCost, threads: int, width: int, *, has_experts: bool, attends_fully: bool
) -> StepCost:
    """For a model of this embedding length, in which a long step would take seconds."""
    step_tokens = max(CPU_STEP_TOKENS * (2 if has_experts else 1), STEP_TOKENS_PER_THREAD * threads)
    depth = DOUBLING_DEPTH_PER_WIDTH * width * (1 if attends_fully else LAYERS_PER_FULL_ATTENTION)
    return replace(cost, step_tokens=step_tokens, doubling_depth=depth or inf)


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
