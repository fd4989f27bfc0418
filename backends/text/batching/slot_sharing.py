"""Decides which sequence gets the next slot, and which must give up a slot for it.

Time and work are both counted in steps of one token, as in `costs.py`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from math import inf
from weakref import WeakKeyDictionary

from backends.skeleton.shares import Owner
from backends.text.batching.costs import StepCost
from backends.text.generation import Generation

SHORT_WORK = 128  # also what a reply with no near limit is taken to need
LONG_WORK = 512  # longer work waits no longer than this does
WAIT_PER_WORK = 8  # later work may pass a sequence for so many times its size
TURN = 64  # how long a slot is held before a newcomer may have it
# Before it is set aside, a sequence has had this many times the work that it would lose.
PATIENCE, PATIENCE_FOR_SHORT_WORK = 20, 2


@dataclass
class Standing:
    arrival: int
    since: float  # when it began to wait, or got its slot
    deadline: float  # in the queue, the earliest goes first
    served: float = 0  # since it got its slot
    reached: int | None = None  # the most tokens that it had evaluated when it was set aside
    passed_since: float = inf  # when there was first a slot for it, but no room in the cache


class Holdings:
    """How many slots each key and each request holds."""

    def __init__(self, running: Iterable[Generation]) -> None:
        self._by_request = Counter(generation.owner for generation in running)
        self._by_key = Counter(owner.key for owner in self._by_request.elements())

    def of(self, owner: Owner) -> tuple[int, int]:
        return self._by_key.get(owner.key, 0), self._by_request.get(owner, 0)

    def lead(self, holder: Owner, waiter: Owner) -> int:
        """How many more the first holds: by key, or within one key by request."""
        level = holder.key == waiter.key
        return self.of(holder)[level] - self.of(waiter)[level]


def first_of_each_request(generations: Iterable[Generation]) -> list[Generation]:
    firsts: dict[Owner, Generation] = {}
    for generation in generations:
        firsts.setdefault(generation.owner, generation)
    return list(firsts.values())


class SlotSharing:
    """`running` maps each sequence that has a slot to how many of its tokens are evaluated."""

    def __init__(self, cost: StepCost) -> None:
        self._cost = cost
        self._now = 0.0
        self._arrivals = count()
        self._standings: WeakKeyDictionary[Generation, Standing] = WeakKeyDictionary()

    def line(
        self, waiting: Iterable[Generation], running: Iterable[Generation]
    ) -> list[Generation]:
        """The first waiting sequence of each request, the most deserving first."""
        held = Holdings(running)
        return sorted(
            first_of_each_request(waiting),
            key=lambda one: (*held.of(one.owner), self._standing(one).deadline),
        )

    def was_set_aside(self, generation: Generation) -> bool:
        return self._standing(generation).reached is not None

    def yielding_to(
        self,
        waiter: Generation,
        running: Mapping[Generation, int],
        num_lost: Callable[[Generation], int],
        *,
        is_first: bool,
    ) -> list[Generation]:
        """Those that may be set aside for it, the best choice first.

        `num_lost` is how many tokens one would have to read again, and `is_first` says that none
        has been set aside yet.
        """
        own, held, now = self._standing(waiter), Holdings(running), self._now
        need = self._work_left(waiter, own.reached or 0)
        is_new = own.reached is None
        is_due = is_new or now >= own.deadline
        is_short = need <= 2 * SHORT_WORK
        patience = PATIENCE_FOR_SHORT_WORK if is_new and is_short and is_first else PATIENCE

        def yields(holder: Generation) -> bool:
            other, evaluated = self._standings[holder], running[holder]
            has_passed = other.arrival > own.arrival and other.since >= own.passed_since
            if has_passed and now >= own.deadline and not held.of(waiter.owner)[1]:
                return True
            # Each turn must gain something, or two could take turns at losing their work.
            lead = held.lead(holder.owner, waiter.owner)
            if lead < 1 or (other.reached is not None and evaluated <= other.reached):
                return False
            return lead > 1 or (
                is_due
                and now - other.since >= TURN
                and self._work_left(holder, evaluated) >= min(need, SHORT_WORK)
                and other.served >= patience * self._cost.of_prompt(num_lost(holder), 0)
            )

        return self.most_dispensable_first(list(filter(yields, running)), running)

    def most_dispensable_first(
        self, candidates: Collection[Generation], running: Mapping[Generation, int]
    ) -> list[Generation]:
        """Of those who hold the most, one that is far from its end and has the least to lose."""
        held = Holdings(running)

        def dispensability(one: Generation) -> tuple[float, ...]:
            is_long = self._work_left(one, running[one]) >= SHORT_WORK
            return *held.of(one.owner), is_long, -running[one]

        return sorted(candidates, key=dispensability, reverse=True)

    def note_passed(self, generation: Generation) -> None:
        standing = self._standing(generation)
        standing.passed_since = min(standing.passed_since, self._now)

    def note_admitted(self, generation: Generation) -> None:
        standing = self._standing(generation)
        standing.since, standing.served, standing.passed_since = self._now, 0, inf

    def note_set_aside(self, generation: Generation, num_evaluated: int) -> None:
        standing = self._standings[generation]
        standing.reached = max(standing.reached or 0, num_evaluated)
        standing.since, standing.deadline = self._now, self._deadline(generation, num_evaluated)

    def note_step(self, num_tokens: Mapping[Generation, int]) -> None:
        self._now += self._cost.of(sum(num_tokens.values()))
        for generation, own in num_tokens.items():
            self._standings[generation].served += max(1, self._cost.of_prompt(own, 0))

    def _standing(self, generation: Generation) -> Standing:
        if (standing := self._standings.get(generation)) is None:
            standing = Standing(next(self._arrivals), self._now, self._deadline(generation, 0))
            self._standings[generation] = standing
        return standing

    def _deadline(self, generation: Generation, num_evaluated: int) -> float:
        work = min(self._work_left(generation, num_evaluated), LONG_WORK)
        return self._now + WAIT_PER_WORK * work

    def _work_left(self, generation: Generation, num_evaluated: int) -> float:
        unread = self._cost.of_prompt(len(generation.tokens) - num_evaluated, 0)
        return unread + min(generation.num_tokens_left, SHORT_WORK)
