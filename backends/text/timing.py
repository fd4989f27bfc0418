"""Where one request's prompt came from, and how long it and the reply took."""

import time

from backends.protocol import worker_pb2 as pb


class Timing:
    """The compute thread writes it, and the event loop calls `report`."""

    def __init__(self) -> None:
        self.reading = pb.PromptReading()  # final from the first draw on
        self._drafts = (0, 0)  # all, and the accepted
        self._started_at = time.monotonic()
        self._first_draw_at: float | None = None
        self._reply_seconds = 0.0
        self._has_started = self._is_reading_sent = False

    def note_start(self, since: float, num_cached: int = 0, num_seen: int = 0) -> None:
        """The request has its turn. Taking its prefix from memory began at `since`."""
        if self._has_started:  # it was set aside, and only its first turn counts
            return
        self._has_started, self._started_at = True, since
        self.reading.memory_tokens = num_cached
        self.reading.seen_tokens = max(num_seen, num_cached)
        self.reading.memory_seconds = time.monotonic() - since

    def note_draw(self) -> None:
        now, reading = time.monotonic(), self.reading
        if self._first_draw_at is None:
            reusing = reading.memory_seconds + reading.disk_seconds
            reading.read_seconds = max(0, now - self._started_at - reusing)
            self._first_draw_at = now
        self._reply_seconds = now - self._first_draw_at

    def note_draft(self, num_drafted: int, num_wrong: int) -> None:
        self._drafts = self._drafts[0] + num_drafted, self._drafts[1] + num_drafted - num_wrong

    def report(self, tokens: pb.Tokens) -> None:
        if self._first_draw_at is not None and not self._is_reading_sent:
            self._is_reading_sent = True
            tokens.reading.CopyFrom(self.reading)
        tokens.reply_seconds = self._reply_seconds
        tokens.drafted_tokens, tokens.accepted_draft_tokens = self._drafts
