"""The load generator. It shares the servers' cores, so while the clock runs it only keeps bytes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from bench.errors import BenchError
from bench.harness.replies import Json, Piece, Reply, read_reply, read_response

LOOPBACK = "127.0.0.1"
REQUEST_TIMEOUT_SECONDS = 300
PIECES_OF_A_FLOWING_STREAM = 6  # more than the headers and the opening chunk can account for


class Recording(asyncio.Protocol):
    """What a server sent in answer to one request, and when."""

    def __init__(self) -> None:
        self.sent_at = time.perf_counter()
        self.pieces: list[Piece] = []
        self.flowing_or_closed = asyncio.Event()
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.pieces.append((time.perf_counter(), data))
        if len(self.pieces) == PIECES_OF_A_FLOWING_STREAM:
            self.flowing_or_closed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.flowing_or_closed.set()
        self.closed.set()


@dataclass(frozen=True)
class Client:
    """Talks to one server on this machine, in OpenAI's dialect or in Ollama's."""

    port: int
    model: str
    chat_path: str = "/v1/chat/completions"

    async def chat(self, body: Json) -> Reply:
        (reply,) = await self.chat_at_once([body])
        return reply

    async def chat_in_turn(self, bodies: Sequence[Json]) -> list[Reply]:
        return [await self.chat(body) for body in bodies]

    async def chat_at_once(self, bodies: Sequence[Json]) -> list[Reply]:
        async def record(body: Json) -> Recording:
            async with self.chatting(body) as recording:
                await recording.closed.wait()
            return recording

        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(record(body)) for body in bodies]
        except* BenchError as errors:
            raise errors.exceptions[0] from None
        return [read_reply(task.result().sent_at, task.result().pieces) for task in tasks]

    @asynccontextmanager
    async def chatting(self, body: Json) -> AsyncIterator[Recording]:
        """A request in flight. Leaving the block hangs up."""
        content = json.dumps({"model": self.model} | body).encode()
        async with self._sending(f"POST {self.chat_path}", content) as recording:
            yield recording

    async def answers(self, path: str) -> bool:
        try:
            async with self._sending(f"GET {path}", b"") as recording:
                await recording.closed.wait()
            read_response(recording.pieces)
        except BenchError:
            return False
        return True

    @asynccontextmanager
    async def _sending(self, request_line: str, content: bytes) -> AsyncIterator[Recording]:
        head = (
            f"{request_line} HTTP/1.1\r\nHost: {LOOPBACK}:{self.port}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                transport, recording = await loop.create_connection(Recording, LOOPBACK, self.port)
                try:
                    transport.write(head.encode() + content)
                    yield recording
                finally:
                    transport.close()
        except TimeoutError:
            raise BenchError(f"no whole reply in {REQUEST_TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise BenchError(f"cannot reach port {self.port}: {error.strerror}") from None
