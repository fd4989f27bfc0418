"""Drafts from a small model that shares the main model's vocabulary."""

import numpy as np

from backends.llama.context import Context
from backends.llama.memory.sizing import ContextSizes
from backends.text.batching.cache import PrefixCache, Slot
from backends.text.batching.ngrams import Draft
from backends.text.batching.scheduler import Chunk
from backends.text.candidates import Logits
from backends.text.generation import Generation

LONGEST_DRAFT = 8
LEAST_CHANCE = 0.4  # each further token costs a step of the small model


class DraftModel:
    def __init__(self, context: Context, sizes: ContextSizes, num_shared_tokens: int) -> None:
        self.memory = sizes.memory
        self._context = context
        self._cache = PrefixCache(context, context.shape.num_cells)
        self._batch_tokens = sizes.batch_tokens
        self._num_shared_tokens = num_shared_tokens

    def draft(self, generation: Generation) -> Draft:
        """Empty until it has caught up with the request, which it does one batch at a time."""
        tokens = generation.tokens
        draft = Draft([], [])
        slot = self._cache.acquire(self._cache.best_match(tokens))
        try:
            unread = tokens[len(slot.tokens) : len(slot.tokens) + self._batch_tokens]
            chance = 1.0
            while (logits := self._read(generation, slot, unread)) is not None:
                if len(slot.tokens) < len(tokens):
                    break
                best = int(logits.argmax())
                chance /= float(np.exp(logits - logits[best]).sum())
                if not chance >= LEAST_CHANCE:  # also when it is NaN
                    break
                draft.tokens.append(best)
                draft.chances.append(chance)
                if len(draft.tokens) == LONGEST_DRAFT:
                    break
                unread = [best]
        except BaseException:
            self._cache.release(slot, keep=False)
            raise
        self._cache.release(slot, keep=True)
        return draft

    def _read(self, generation: Generation, slot: Slot, tokens: list[int]) -> Logits | None:
        if max(tokens) >= self._num_shared_tokens or not self._cache.make_room(len(tokens)):
            return None
        (logits,) = self._context.decode([Chunk(generation, slot, len(slot.tokens), tokens, 1)])
        self._cache.extend(slot, tokens)
        return logits[: self._num_shared_tokens]
