"""Drafts from a request's own text: where it repeats itself, guess that the repeat goes on."""

from dataclasses import dataclass

from backends.text.media.stand_ins import is_stand_in

KEY_SIZES = (4, 2)  # the longer match is looked for first
LONGEST_DRAFT = 24
LEAST_CHANCE = 0.15
# The chance that a repeat goes on for another token, by the bit length of its length so far.
# Each request starts from these, and counts its own hits and misses on top.
PRIOR_CHANCES = (0, 0, 0.25, 0.5, 0.7, 0.85, 0.92)
PRIOR_WEIGHT = 6
LONGEST_COUNTED = 2 ** (len(PRIOR_CHANCES) - 2)
MEMORY = 0.97  # a text changes in kind as it goes on


@dataclass(frozen=True)
class Draft:
    tokens: list[int]
    chances: list[float]  # that the draft is right up to and including each token


class NgramDrafter:
    """It guesses at every token, checked or not, so it learns its hit rate at no cost."""

    def __init__(self, tokens: list[int]) -> None:
        """`tokens` is the request's own list, which grows between calls."""
        self._tokens = tokens
        self._num_seen = len(tokens)
        # For each n-gram, the position after its latest occurrence.
        self._followers = {
            tuple(tokens[end - size : end]): end
            for size in KEY_SIZES
            for end in range(size, len(tokens))
        }
        self._hits = [chance * PRIOR_WEIGHT for chance in PRIOR_CHANCES]
        self._tries = [float(PRIOR_WEIGHT)] * len(PRIOR_CHANCES)
        self._source = self._length = 0  # where the guess comes from; how long the repeat is
        self._find_repeat()

    def draft(self) -> Draft:
        while self._num_seen < len(self._tokens):
            self._see_next()
        tokens, source = self._tokens, self._source
        draft = Draft([], [])
        chance = 1.0
        for step in range(LONGEST_DRAFT if self._length else 0):
            band = _band(self._length + step)
            chance *= self._hits[band] / self._tries[band]
            # A repeat that has caught up with the end of the text goes round again.
            token = tokens[source + step % (len(tokens) - source)]
            if chance < LEAST_CHANCE or is_stand_in(token):
                break
            draft.tokens.append(token)
            draft.chances.append(chance)
        return draft

    def _see_next(self) -> None:
        tokens, position = self._tokens, self._num_seen
        hit = self._length > 0 and tokens[position] == tokens[self._source]
        if self._length:
            band = _band(self._length)
            self._hits[band] = self._hits[band] * MEMORY + hit
            self._tries[band] = self._tries[band] * MEMORY + 1
        for size in KEY_SIZES:
            if position >= size:
                self._followers[tuple(tokens[position - size : position])] = position
        self._num_seen += 1
        if hit:
            self._source, self._length = self._source + 1, self._length + 1
        else:
            self._find_repeat()

    def _find_repeat(self) -> None:
        tokens, end = self._tokens, self._num_seen
        keys = (tuple(tokens[end - size : end]) for size in KEY_SIZES if size <= end)
        self._source = next(filter(None, map(self._followers.get, keys)), 0)
        longest = min(self._source, LONGEST_COUNTED)
        differs = (n for n in range(longest) if tokens[self._source - 1 - n] != tokens[end - 1 - n])
        self._length = next(differs, longest)


def _band(length: int) -> int:
    return min(length, LONGEST_COUNTED).bit_length()
