"""llama.cpp's `infill` sampler: a suggestion goes on only while the model is fairly sure of it."""

from collections.abc import Sequence

import numpy as np

from backends.text.candidates import Logits, likeliest, softmax

MOST_CANDIDATES = 40
LEAST_CHANCE = 0.2


def keep_confident(logits: Logits, pieces: Sequence[bytes], end_tokens: Sequence[int]) -> None:
    """Rules out the unlikely tokens in place. If no text is likely, only an end is left."""
    ids = likeliest(logits, MOST_CANDIDATES)
    if not len(ids):
        return
    # "ret" and "return" are one guess, so the likelier of the two gets the chance of both.
    guesses: dict[int, float] = {}
    for token, chance in zip(ids.tolist(), softmax(logits[ids]).tolist(), strict=True):
        alike = (
            other
            for other in guesses
            if token not in end_tokens and _overlap(pieces[token], pieces[other])
        )
        guess = next(alike, token)
        guesses[guess] = guesses.get(guess, 0) + chance
    kept = {token: np.log(chance) for token, chance in guesses.items() if chance >= LEAST_CHANCE}
    kept = kept or {token: logits[token] for token in end_tokens if np.isfinite(logits[token])}
    if kept:  # ignore_eos or a grammar may allow no end
        logits.fill(-np.inf)
        logits[list(kept)] = list(kept.values())


def _overlap(first: bytes, second: bytes) -> bool:
    return bool(first and second) and (first.startswith(second) or second.startswith(first))
