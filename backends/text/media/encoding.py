"""One tile on its way through the encoder, a slice of time after another.

An encoder is one long call. It gets a thread so that it can be paused, and not so that it runs
beside the text model: the two would fight for the same cores or the same GPU.
"""

import threading
import time
from concurrent.futures import Future

from backends.skeleton.errors import FatalError
from backends.skeleton.heartbeat import LONGEST_SECONDS
from backends.text.media.tiles import EncodedTile, Tile

# One operation on a large picture may take seconds, and replies then go on beside it.
OVERRUN_SECONDS = 0.2


class Encoding:
    def __init__(self, tile: Tile) -> None:
        self.tile = tile
        self.is_dropped = False  # it ends at its next pause, and its result means nothing
        self.result: Future[EncodedTile] = Future()
        self._turn = threading.Condition()
        self._is_paused = False
        self._until = self._seen_at = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)

    def advance(self, seconds: float) -> None:
        """Lets it work for about so long, and waits meanwhile."""
        with self._turn:
            now = time.monotonic()
            if self._is_paused or not self._thread.ident:
                self._seen_at = now
            elif now - self._seen_at > LONGEST_SECONDS:  # the steps would hide it from the watchdog
                raise FatalError("The projector hangs.")
            self._is_paused, self._until = False, now + seconds
            if not self._thread.ident:
                self._thread.start()
            self._turn.notify_all()
            self._turn.wait_for(
                lambda: self._is_paused or self.result.done(), seconds + OVERRUN_SECONDS
            )

    def _go_on(self) -> bool:
        with self._turn:
            self._seen_at = time.monotonic()
            if self._seen_at >= self._until and not self.is_dropped:
                self._is_paused = True
                self._turn.notify_all()
                self._turn.wait_for(lambda: not self._is_paused)
        return not self.is_dropped

    def _run(self) -> None:
        try:
            self.result.set_result(self.tile.encode(self._go_on))
        except Exception as error:
            self.result.set_exception(error)
        with self._turn:
            self._turn.notify_all()
