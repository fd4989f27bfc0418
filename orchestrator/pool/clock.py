"""The pool's one clock. It is the event loop's, so time stamps and time-outs always agree."""

import asyncio
import time


def now() -> float:
    try:
        return asyncio.get_running_loop().time()
    except RuntimeError:  # no loop is running
        return time.monotonic()
