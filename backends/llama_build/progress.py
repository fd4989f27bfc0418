"""Shows how far a compile has come, from what Ninja or Make prints."""

import re
import time
from typing import TextIO

_STEP = re.compile(r"\s*\[ *(?:(?P<done>\d+)/(?P<total>\d+)|(?P<percent>\d+)%)\] ")
BAR_WIDTH = 30
LOG_EVERY_PERCENT = 10


class CompileProgress:
    """A terminal gets one line that is redrawn, and a log a line for each tenth."""

    def __init__(self, output: TextIO) -> None:
        self._output = output
        self._started = time.monotonic()
        self._total = 0
        self._percent: int | None = None

    def feed(self, line: str) -> None:
        step = _STEP.match(line)
        total = int(step["total"] or 100) if step else 0
        # Vulkan's shader generator is a short build within the build, and counts on its own.
        if step is None or 2 * total < self._total:
            return
        self._total = total
        percent = 100 * int(step["percent"] or step["done"]) // total
        before, self._percent = self._percent, max(percent, self._percent or 0)
        status = f"{self._percent:3}%  {self.elapsed}"
        if self._output.isatty():
            bar = "#" * (BAR_WIDTH * self._percent // 100)
            print(
                f"\rCompiling [{bar:{BAR_WIDTH}}] {status}", end="", file=self._output, flush=True
            )
        elif before is None or percent // LOG_EVERY_PERCENT > before // LOG_EVERY_PERCENT:
            print(f"Compiling {status}", file=self._output, flush=True)

    def finish(self) -> None:
        if self._output.isatty() and self._percent is not None:
            print(file=self._output)

    @property
    def elapsed(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        return f"{minutes}:{seconds:02}"
