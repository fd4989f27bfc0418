"""The limit on a model's queue, which no key and no request can use up for the others."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from orchestrator.errors import QueueFull

# Each choice costs memory and a call to the worker, although a request takes only one place.
MOST_REPLIES = 4096
RETRY_SECONDS = 1


@dataclass
class RequestQueue:
    """What is running or waiting, by the name of its key."""

    requests: Counter[str] = field(default_factory=Counter)
    replies: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def place(self, model: str, key: str, num_choices: int, limit: int) -> Iterator[None]:
        """A full queue still takes a key that has less than an equal share of it."""
        num_keys = len(self.requests.keys() | {key})
        if self.requests.total() >= limit and self.requests[key] >= max(1, limit // num_keys):
            raise QueueFull(
                f"{model!r} has {self.requests.total()} requests running or waiting, and "
                f"--max-queue is {limit}. Try again shortly.",
                retry_after=RETRY_SECONDS,
            )
        is_over = self.replies.total() + num_choices > MOST_REPLIES
        is_over_share = self.replies[key] + num_choices > MOST_REPLIES / num_keys
        if num_choices > 1 and self.replies[key] and is_over and is_over_share:
            raise QueueFull(
                f"{model!r} has {self.replies.total()} replies running or waiting, and "
                f"{num_choices} more would pass the limit of {MOST_REPLIES}. Try again shortly, or "
                "ask for one choice.",
                retry_after=RETRY_SECONDS,
            )
        self.requests += Counter({key: 1})
        self.replies += Counter({key: num_choices})
        try:
            yield
        finally:
            self.requests -= Counter({key: 1})
            self.replies -= Counter({key: num_choices})
