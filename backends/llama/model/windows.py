"""Tokenises a long text in overlapping windows, with the result of tokenising it whole.

On a long text llama.cpp's tokenizer overflows its stack (std::regex recurses once for each
character of a match) or takes quadratic time (over special tokens and over byte fallbacks).
"""

from collections.abc import Callable

from backends.text.batching.cache import common_prefix

WINDOW = 8192  # characters
# Inside a run of one character, only some overlaps group the run as the window before did.
OVERLAPS = range(384, 640)


def encode_in_windows(encode: Callable[[str], list[int]], text: str) -> list[int]:
    ids = encode(text[:WINDOW])
    end = WINDOW
    while end < len(text):
        for overlap in OVERLAPS:
            start = end - overlap
            # The overlap ends as the last window does and starts as the next one does.
            bridge = encode(text[start:end])
            num_repeated = common_prefix(ids[: -len(bridge) - 1 : -1], bridge[::-1])
            seam = len(bridge) - num_repeated
            if seam <= num_repeated:
                window = encode(text[start : start + WINDOW])
                if window[:seam] == bridge[:seam]:
                    ids[len(ids) - num_repeated :] = window[seam:]
                    break
        else:
            start = end
            ids += encode(text[start : start + WINDOW])
        end = start + WINDOW
    return ids
