"""Chooses each token of one reply."""

import hashlib
import struct
from collections import Counter
from collections.abc import Sequence

import numpy as np

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import WorkerError
from backends.text.candidates import Logits, softmax, truncate
from backends.text.mirostat import Mirostat

COLDEST = 1e-6  # below this, dividing by the temperature overflows; the result is greedy anyway
LOWEST_PENALTY = 1e-6  # likewise for dividing by repeat_penalty


def uniform(seed: int, position: int) -> float:
    """A draw from [0, 1) that no batch, retry or change of worker can disturb."""
    digest = hashlib.blake2b(struct.pack("<QQ", seed, position), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


class Sampler:
    def __init__(self, settings: pb.Sampling, state: bytes = b"") -> None:
        self._settings = settings
        self._biased = np.array(list(settings.logit_bias), np.intp)
        self._biases = np.array([settings.logit_bias[n] for n in settings.logit_bias], np.float32)
        self._suppressed = np.array(list(settings.suppress_tokens), np.intp)
        self._reply_counts: Counter[int] = Counter()
        self._position = 0
        self._mirostat = Mirostat(settings, state) if settings.mirostat else None

    @property
    def state(self) -> bytes:
        return self._mirostat.state if self._mirostat else b""

    def adjust(self, logits: Logits, history: Sequence[int]) -> None:
        """Apply biases and penalties in place. `history` is the prompt and the reply so far."""
        settings = self._settings
        if len(self._biased):
            logits[self._biased] += self._biases
        if settings.repeat_penalty not in (0, 1) and settings.repeat_last_n:
            recent = history[-settings.repeat_last_n :] if settings.repeat_last_n > 0 else history
            seen = np.unique(recent)
            seen = seen[seen < len(logits)]  # the rest stand in for media
            scores, penalty = logits[seen], max(settings.repeat_penalty, LOWEST_PENALTY)
            logits[seen] = np.where(scores > 0, scores / penalty, scores * penalty)
        if (settings.presence_penalty or settings.frequency_penalty) and self._reply_counts:
            counts = np.fromiter(self._reply_counts.values(), np.float32)
            penalties = settings.presence_penalty + settings.frequency_penalty * counts
            logits[list(self._reply_counts)] -= penalties

    def suppress(self, logits: Logits) -> None:
        """Comes last, as it gives way to a grammar or a heal prefix that allows nothing else."""
        if len(self._suppressed):
            scores = logits[self._suppressed]
            logits[self._suppressed] = -np.inf
            if logits.max() == -np.inf:
                logits[self._suppressed] = scores

    def suppresses(self, token: int) -> bool:
        return token in self._suppressed

    def draw(self, logits: Logits) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise WorkerError(
                f"No token can be drawn: the best score is {logits[best]}. Either the request "
                "rules out every token, or the model's weights are damaged."
            )
        temperature = self._settings.temperature
        if temperature < COLDEST:
            return best
        if self._mirostat:
            ids = self._mirostat.truncate(logits / np.float32(temperature))
        else:
            ids = truncate(logits, self._settings)
        # In the order of the ids, rounding that swaps two near-equal tokens changes nothing.
        ids.sort()
        chances = softmax(logits[ids] / np.float64(temperature))
        running = chances.cumsum()
        point = uniform(self._settings.seed, self._position) * running[-1]
        chosen = running.searchsorted(point, side="right")
        if self._mirostat:
            self._mirostat.observe(chances[chosen])
        return int(ids[chosen])

    def accept(self, token: int) -> None:
        self._reply_counts[token] += 1
        self._position += 1
