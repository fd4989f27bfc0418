"""The process in which templates run. It imports little, so that it starts fast and stays small."""

import contextlib
import pickle
import resource
import signal
import sys

# Loaded now, so that the first request does not wait for them.
from orchestrator.prompt.go import localai  # noqa: F401
from orchestrator.prompt.jinja import template  # noqa: F401
from orchestrator.tools import generic  # noqa: F401

TIME_LIMIT_SECONDS = 5
MEMORY_LIMIT_BYTES = 1024**3
RESULT_LIMIT_BYTES = 64 * 1024**2
LENGTH_BYTES = 8


def frame(value: object) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(LENGTH_BYTES) + data


def _call(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        result = frame(function(*arguments))
    except Exception as error:
        return frame(error.with_traceback(None))
    return result if len(result) <= RESULT_LIMIT_BYTES else frame(MemoryError())


def main() -> None:
    with contextlib.suppress(ValueError):  # macOS refuses this limit; the time limit still holds
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    while length := sys.stdin.buffer.read(LENGTH_BYTES):
        request = sys.stdin.buffer.read(int.from_bytes(length))
        signal.alarm(TIME_LIMIT_SECONDS)  # ends the process even inside C code, and when orphaned
        result = _call(request)
        signal.alarm(0)
        sys.stdout.buffer.write(result)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
