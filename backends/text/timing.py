"""Where one request's prompt came from, and how long it and the reply took."""

import time

from backends.protocol import worker_pb2 as pb


class Timing:
    """The compute thread writes it, and the event loop calls `progress` and `report`."""

    def __init__(self) -> None:
        self.reading = pb.PromptReading()  # final from the first draw on
        self._drafts = (0, 0)  # all, and the accepted
        self._started_at = time.monotonic()
        self._first_draw_at: float | None = None
        self._reply_seconds = 0.0
        self._last_read = (0, self._started_at)  # how far, and when
        self._has_started = self._is_reading_sent = False
        self.has_turn = False  # it is not waiting for its first, nor set aside
        self._was_set_aside = False

    def note_start(self, since: float, num_cached: int = 0, num_seen: int = 0) -> None:
        """The request has its turn. Taking its prefix from memory began at `since`."""
        self.has_turn = True
        if self._has_started:  # it was set aside, and only its first turn counts
            self._was_set_aside = True
            return
        self._has_started, self._started_at = True, since
        self.reading.memory_tokens = num_cached
        self.reading.seen_tokens = max(num_seen, num_cached)
        self.reading.memory_seconds = time.monotonic() - since

    def note_seen(self, num_tokens: int) -> None:
        """The disk has this much of the prompt, whether or not it can be used."""
        if not self._was_set_aside:
            self.reading.seen_tokens = max(self.reading.seen_tokens, num_tokens)

    def note_loaded(self, num_tokens: int, since: float) -> None:
        """After loading from disk, it has this many. A load that fails may leave it fewer."""
        if not self._was_set_aside:
            reading = self.reading
            reading.memory_tokens = min(reading.memory_tokens, num_tokens)
            reading.disk_tokens = num_tokens - reading.memory_tokens
            reading.disk_seconds = time.monotonic() - since

    def note_read(self, num_tokens: int) -> None:
        """The model holds this many of the request's tokens."""
        if self._first_draw_at is None:
            self._last_read = num_tokens, time.monotonic()

    def note_draw(self) -> None:
        now, reading = time.monotonic(), self.reading
        if self._first_draw_at is None:
            reusing = reading.memory_seconds + reading.disk_seconds
            reading.read_seconds = max(0, now - self._started_at - reusing)
            self._first_draw_at = now
        self._reply_seconds = now - self._first_draw_at

    def note_draft(self, num_drafted: int, num_wrong: int) -> None:
        self._drafts = self._drafts[0] + num_drafted, self._drafts[1] + num_drafted - num_wrong

    def progress(self, serial: int, num_tokens: int) -> pb.GenerationProgress:
        reading, (num_read, read_at) = self.reading, self._last_read
        num_new = max(0, num_read - reading.memory_tokens - reading.disk_tokens)
        seconds = read_at - self._started_at - reading.memory_seconds - reading.disk_seconds
        return pb.GenerationProgress(
            serial=serial,
            has_turn=self.has_turn,
            is_generating=self._first_draw_at is not None,
            prompt_tokens=num_tokens,
            read_tokens=reading.memory_tokens + reading.disk_tokens + num_new,
            read_tokens_per_second=num_new / seconds if seconds > 0 else 0,
        )

    def report(self, tokens: pb.Tokens) -> None:
        if self._first_draw_at is None:
            tokens.cached_prompt_tokens = 0  # these were forced, and the disk may yet add to it
        elif not self._is_reading_sent:
            self._is_reading_sent = True
            tokens.reading.CopyFrom(self.reading)
        tokens.reply_seconds = self._reply_seconds
        tokens.drafted_tokens, tokens.accepted_draft_tokens = self._drafts
