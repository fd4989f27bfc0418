"""Cuts a recording as whisper.cpp does within one call, so that each window can be a call."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

SAMPLE_RATE = 16_000
WINDOW = 30 * SAMPLE_RATE
# Whisper treats the last 5 seconds of what it is given as the end of the recording.
ENDING = 5 * SAMPLE_RATE
LOOKAHEAD = WINDOW + ENDING + SAMPLE_RATE


class Windows:
    """It holds little more than one window, however long the recording is."""

    def __init__(self, parts: Iterator[Samples]) -> None:
        self.start_seconds = 0.0
        self._parts = parts
        self._held: Samples = np.empty(0, np.float32)

    def current(self) -> Samples:
        while len(self._held) < LOOKAHEAD and (part := next(self._parts, None)) is not None:
            self._held = np.concatenate([self._held, part])
        return self._held[:LOOKAHEAD]

    def advance(self, percent: int, speech_seconds: float) -> None:
        """To where whisper.cpp would go on, which it reports only in percent of `current`.

        That is the end of the last segment, or the end of the window if only silence follows.
        """
        hundredth = len(self.current()) / 100
        heard = round(speech_seconds * SAMPLE_RATE)
        if not heard or heard < (percent - 1) * hundredth:
            heard = round((percent + 1) * hundredth)
        heard = min(heard, WINDOW)
        self._held = self._held[heard:]
        self.start_seconds += heard / SAMPLE_RATE
