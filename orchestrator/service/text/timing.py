"""The times of a reply: the worker's own, or when its tokens arrived if the worker gives none."""

import time
from collections.abc import Sequence

from backends.protocol import worker_pb2 as pb
from orchestrator.events import Timings


class ChoiceTimer:
    def __init__(self) -> None:
        self.reading: pb.PromptReading | None = None
        self._latest: list[pb.Tokens] = []  # one message from each worker that it has run on
        self._sent_at = self._first_at = self._last_at = 0.0

    def note_call(self) -> None:
        self._sent_at = self._sent_at or time.monotonic()
        self._latest.append(pb.Tokens())

    def note_tokens(self, tokens: pb.Tokens) -> None:
        self._last_at = time.monotonic()
        self._first_at = self._first_at or self._last_at
        self._latest[-1] = tokens
        if self.reading is None and tokens.HasField("reading"):
            self.reading = tokens.reading

    @property
    def timings(self) -> Timings:
        if (reading := self.reading) is None:
            return Timings(max(0, self._first_at - self._sent_at), self._last_at - self._first_at)
        return Timings(
            reading.memory_seconds + reading.disk_seconds + reading.read_seconds,
            sum(tokens.reply_seconds for tokens in self._latest),
            sum(tokens.drafted_tokens for tokens in self._latest),
            sum(tokens.accepted_draft_tokens for tokens in self._latest),
        )


def side_by_side(choices: Sequence[Timings]) -> Timings:
    return Timings(
        max(choice.prompt_seconds for choice in choices),
        max(choice.reply_seconds for choice in choices),
        sum(choice.drafted_tokens for choice in choices),
        sum(choice.accepted_draft_tokens for choice in choices),
    )
