"""Divides a step between the replies that are being written and the prompts that are being read.

Replies go together, since a further one costs a step little. Prompts take turns. Each request goes
about as fast as it would by itself on its share of the machine, or faster.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from backends.skeleton.shares import Balances, Owner, shares_of
from backends.text.batching.costs import StepCost


@dataclass(eq=False, slots=True)
class Demand:
    owner: Owner
    position: int
    num_tokens: int  # that it could take now
    granted: int = 0


class StepSharing:
    def __init__(self, cost: StepCost, batch_tokens: int, pause_tokens: int) -> None:
        self._cost = cost
        self._batch_tokens = batch_tokens
        self._pause_tokens = pause_tokens
        self._balances = Balances()
        self._steps = count(1)
        self._last_answered: dict[Owner, int] = {}

    def divide(self, answers: Sequence[Demand], prompts: Sequence[Demand]) -> None:
        """Sets what each is granted, which is something for at least one. Changes nothing else."""
        is_contested = prompts or len(answers) > self._cost.answers_in_a_share
        shares = shares_of(one.owner for one in (*answers, *prompts)) if is_contested else {}
        room = self._batch_tokens
        for answer in self._answers_within_their_share(answers, shares):
            answer.granted = min(answer.num_tokens, room)
            room -= answer.granted
        if prompts:
            self._grant_prompts(prompts, shares, room, answers)

    def settle(self, answers: Sequence[Demand], prompts: Sequence[Demand]) -> None:
        """The step was evaluated as it was divided."""
        step, last = next(self._steps), self._last_answered
        self._last_answered = {one.owner: last.get(one.owner, 0) for one in answers}
        self._last_answered |= {one.owner: step for one in answers if one.granted}
        if not prompts:
            self._balances = Balances()
            return
        shares = shares_of(demand.owner for demand in (*answers, *prompts))
        spent: dict[Owner, float] = defaultdict(float)
        for prompt in prompts:
            spent[prompt.owner] += self._cost.of_prompt(prompt.granted, prompt.position)
        own_shares = {owner: shares[owner] for owner in spent}
        elapsed = self._pace(_pacers(answers, prompts), shares)
        if any(not spent[prompt.owner] for prompt in self._due(answers, prompts)):
            # The step had no room for all that is owed, and owing more would hold newcomers up.
            elapsed = min(elapsed, sum(spent.values()) / sum(own_shares.values()))
        self._balances.settle(own_shares, spent, elapsed)

    def _answers_within_their_share(
        self, answers: Sequence[Demand], shares: dict[Owner, float]
    ) -> Sequence[Demand]:
        """The many replies of one key, or of one request, may not make others' steps long."""
        most = self._cost.answers_in_a_share
        if len(answers) <= most or len(shares) == 1:
            return answers
        has_other_keys = len({owner.key for owner in shares}) > 1
        choices: dict[Owner, list[Demand]] = defaultdict(list)
        for answer in sorted(answers, key=lambda one: self._last_answered.get(one.owner, 0)):
            choices[answer.owner].append(answer)
        chosen, by_key = [], Counter[str]()
        for rank in range(most):
            for owner, own in choices.items():
                if rank < len(own) and not (has_other_keys and by_key[owner.key] == most):
                    chosen.append(own[rank])
                    by_key[owner.key] += 1
        return chosen

    def _grant_prompts(
        self,
        prompts: Sequence[Demand],
        shares: dict[Owner, float],
        room: int,
        answers: Sequence[Demand],
    ) -> None:
        cost, balances = self._cost, self._balances

        def most_tokens(prompt: Demand) -> int:
            return int(
                min(
                    room,
                    cost.chunk_tokens(prompt.position, self._pause_tokens if answers else None),
                )
            )

        def time_to_earn(prompt: Demand) -> float:
            wanted = cost.of_prompt(min(prompt.num_tokens, most_tokens(prompt)), prompt.position)
            return balances.time_to_earn(prompt.owner, shares[prompt.owner], wanted)

        used = 0
        for prompt in sorted(self._due(answers, prompts), key=time_to_earn):
            left = most_tokens(prompt) - used
            if used and prompt.num_tokens > left:
                return  # the prompts that end in this step need not wait for a part of this one
            prompt.granted = min(prompt.num_tokens, left)
            used += prompt.granted

    def _due(self, answers: Sequence[Demand], prompts: Sequence[Demand]) -> Sequence[Demand]:
        """While others answer, a prompt waits if it, or its key, has had more than its share."""
        answering = {answer.owner.key for answer in _pacers(answers, prompts)}
        if not answering:
            return prompts
        ahead = {key for key in self._balances.keys_ahead() if answering != {key}}
        return [
            prompt
            for prompt in prompts
            if not (prompt.owner.key in ahead or self._balances.is_ahead(prompt.owner))
        ]

    def _pace(self, answers: Sequence[Demand], shares: dict[Owner, float]) -> float:
        """The time in which the best-served of these would have got as far on its share alone."""
        num_tokens = Counter(answer.owner for answer in answers if answer.granted)
        return min(
            (
                self._cost.of(num_tokens[answer.owner])
                * self._cost.depth_factor(answer.position)
                / shares[answer.owner]
                for answer in answers
                if answer.granted
            ),
            default=0,
        )


def _pacers(answers: Sequence[Demand], prompts: Sequence[Demand]) -> list[Demand]:
    """The answers that prompts are held back for. A request does not hold itself back."""
    reading = {prompt.owner for prompt in prompts}
    return [answer for answer in answers if answer.owner not in reading]
