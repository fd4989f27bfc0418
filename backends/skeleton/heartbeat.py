"""Shows life during one long call that reports none, so that it is not taken for a hang."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

BEAT_SECONDS = 0.1
LONGEST_SECONDS = 600  # after this it is a hang after all


@contextmanager
def heartbeat(on_progress: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        for _ in range(int(LONGEST_SECONDS / BEAT_SECONDS)):
            if done.wait(BEAT_SECONDS):
                return
            on_progress()

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
