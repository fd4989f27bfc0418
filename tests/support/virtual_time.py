"""An event loop whose clock jumps to the next timer whenever every task is waiting."""

import asyncio
import functools
import selectors


class _JumpingSelector(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that will never happen"
        self.now += timeout
        return super().select(0)


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now


def in_virtual_time(test):
    """Runs an async test. One that hangs fails at once, after a virtual hour."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
            runner.run(asyncio.wait_for(test(*args, **kwargs), 3600))

    return run


async def elapse(seconds=1e-6):
    """By default, just enough for every other task to get as far as it can."""
    loop, passed = asyncio.get_running_loop(), asyncio.Event()
    loop.call_later(seconds, passed.set)
    await passed.wait()
