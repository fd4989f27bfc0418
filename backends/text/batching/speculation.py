"""Speculative decoding: guess the next tokens, and have one step check all of the guesses.

Every token is still drawn from the model's own logits, with the draw that its seed and position
give. A guess only says which logits to compute ahead of time, so it cannot change a reply.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.text.batching.costs import StepCost, choose_draft_lengths
from backends.text.batching.ngrams import Draft, NgramDrafter
from backends.text.batching.scheduler import Chunk
from backends.text.candidates import Logits
from backends.text.generation import Generation

log = logging.getLogger(__name__)

MOST_DRAFT_TOKENS = 48  # in one step, over all requests
# The draft model serves one request at a time, so under load it costs more than it saves.
MOST_REQUESTS_FOR_MODEL = 2
GOOD_NGRAM_YIELD = 2.0
LONGEST_REST = 32


@dataclass
class _DraftState:
    ngrams: NgramDrafter
    rest: int = 0  # how many tokens the draft model sits out; it doubles with each miss
    rests_until: int = 0
    expected: tuple[int, int] | None = None  # the position and token of its last first guess


class Speculator:
    def __init__(
        self,
        cost: StepCost,
        model: Callable[[Generation], Draft] | None = None,
        memory: pb.MemoryEstimate | None = None,
    ) -> None:
        self.memory = memory  # the model's
        self._cost = cost
        self._model = model
        self._guessers: WeakKeyDictionary[Generation, _DraftState] = WeakKeyDictionary()

    def extend(self, chunks: list[Chunk], room: int) -> list[Chunk]:
        """The chunks with the drafts that pay, of up to `room` tokens in all."""
        room = min(room, MOST_DRAFT_TOKENS)
        if room <= 0 or any(chunk.tile or not chunk.num_logits for chunk in chunks):
            return chunks
        if any(len(chunk.tokens) > MOST_DRAFT_TOKENS for chunk in chunks):
            return chunks  # a prompt already fills the step
        drafts = [self._draft(chunk.generation, len(chunks)) for chunk in chunks]
        chances = [
            draft.chances[: chunk.generation.num_tokens_left - 1]
            for chunk, draft in zip(chunks, drafts, strict=True)
        ]
        if not any(chances):
            return chunks
        num_tokens = sum(len(chunk.tokens) for chunk in chunks)
        lengths = choose_draft_lengths(chances, num_tokens, room, self._cost)
        return [
            replace(chunk, tokens=chunk.tokens + draft.tokens[:length], num_logits=1 + length)
            for chunk, draft, length in zip(chunks, drafts, lengths, strict=True)
        ]

    def _draft(self, generation: Generation, num_requests: int) -> Draft:
        if (guesser := self._guessers.get(generation)) is None:
            guesser = self._guessers[generation] = _DraftState(NgramDrafter(generation.tokens))
        draft = guesser.ngrams.draft()
        if num_requests > MOST_REQUESTS_FOR_MODEL or sum(draft.chances) >= GOOD_NGRAM_YIELD:
            return draft
        return max(draft, self._ask_model(generation, guesser), key=lambda one: sum(one.chances))

    def _ask_model(self, generation: Generation, guesser: _DraftState) -> Draft:
        tokens = generation.tokens
        if guesser.expected:
            position, token = guesser.expected
            hit = tokens[position] == token
            guesser.rest = 0 if hit else min(2 * guesser.rest or 1, LONGEST_REST)
            guesser.rests_until, guesser.expected = position + guesser.rest, None
        if self._model is None or len(tokens) < guesser.rests_until:
            return Draft([], [])
        try:
            draft = self._model(generation)
        except WorkerError as error:
            log.warning("The draft model failed, and is no longer used: %s", error)
            self._model = None
            return Draft([], [])
        guesser.expected = (len(tokens), draft.tokens[0] if draft.tokens else -1)
        return draft


def advance(chunk: Chunk, rows: Sequence[Logits]) -> int:
    """Draw from each row for as long as the draft was right. Returns how many guesses were not."""
    generation, end = chunk.generation, chunk.position + len(chunk.tokens)
    for num_read, logits in enumerate(rows, start=end - len(rows) + 1):
        if len(generation.tokens) == num_read:  # else a grammar has already forced this token
            generation.advance(logits)
        if generation.over or num_read == end or not generation.is_ready():
            return end - num_read
        if generation.tokens[num_read] != chunk.tokens[num_read - chunk.position]:
            return end - num_read
    return 0
