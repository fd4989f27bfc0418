"""An output queue, so that a reply is generated at the worker's pace and not at its reader's."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from orchestrator.events import Event

T = TypeVar("T")
Emit = Callable[[Iterable[Event]], None]

MOST_AT_ONCE = 256


async def buffered_stream(
    produce: Callable[[Callable[[Iterable[T]], None]], Coroutine[Any, Any, None]],
) -> AsyncGenerator[list[T]]:
    """The events that are ready together come in one list, so that they take one write.

    A slow reader holds no worker, and what waits for it is at most its own reply.
    """
    waiting: list[T] = []
    news = asyncio.Event()

    def emit(events: Iterable[T]) -> None:
        waiting.extend(events)
        if waiting:
            news.set()

    producer = asyncio.create_task(produce(emit))
    producer.add_done_callback(lambda _: news.set())
    try:
        while waiting or not producer.done():
            if waiting:
                ready = waiting[:MOST_AT_ONCE]
                del waiting[:MOST_AT_ONCE]
                yield ready
                if waiting:
                    await asyncio.sleep(0)  # a reader that never waits would hold the event loop
            else:
                await news.wait()
                news.clear()
        producer.result()
    finally:
        producer.cancel()
        await asyncio.gather(producer, return_exceptions=True)
