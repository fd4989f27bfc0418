"""Holds each token's log-probability until its text is let through, so that no stop shows."""

from collections import deque

from orchestrator.events import Logprob, SampledToken


class LogprobBuffer:
    def __init__(self, choice: int) -> None:
        self._choice = choice
        self._held: deque[Logprob] = deque()

    def add(self, offset: int, chance: SampledToken, skipped: bytes) -> None:
        self._held.append(Logprob(self._choice, offset, _without(skipped, chance)))

    def release(self, num_chars: int) -> list[Logprob]:
        """Those of the tokens that begin within that many characters of the model's text."""
        released = []
        while self._held and self._held[0].offset < num_chars:
            released.append(self._held.popleft())
        return released


def _without(prefix: bytes, chance: SampledToken) -> SampledToken:
    if not prefix:
        return chance
    top = tuple(_without(prefix, rival) for rival in chance.top)
    return SampledToken(chance.piece.removeprefix(prefix), chance.logprob, top)
