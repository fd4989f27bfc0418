"""The controller as a source of files, for a thread that may block."""

import asyncio
import time
from collections import deque
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

import grpc

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad

T = TypeVar("T")

READS_AHEAD = 4
SMALLEST_READ_BYTES, LARGEST_READ_BYTES = 2**15, 2**21
# Reads are sized to take about this long. On a slow link, larger ones would hold up gRPC's pings.
READ_SECONDS = 0.1


class FileSource:
    """Make it on the event loop, and use it from one other thread."""

    def __init__(self, call: grpc.aio.ServicerContext[pb.FileSupply, pb.FileDemand]) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._num_unanswered = 0
        self._read_bytes = SMALLEST_READ_BYTES

    def offer(self) -> pb.FileOffer:
        self._ask(pb.FileDemand(offer=pb.OfferRequest()))
        return self._answer().offer

    def ask_digest(self, file: pb.OfferedFile, size: int) -> None:
        """For the SHA-256 of its first bytes. The caller can hash its own before `digest`."""
        self._ask(pb.FileDemand(digest=pb.FileRange(id=file.id, size=size)))

    def digest(self) -> str:
        return self._answer().sha256

    def read(self, file: pb.OfferedFile, offset: int) -> Iterator[bytes]:
        """The rest of the file."""
        sizes: deque[int] = deque()
        while sizes or offset < file.size:
            started = time.monotonic()
            while len(sizes) < READS_AHEAD and offset < file.size:
                sizes.append(size := min(self._read_bytes, file.size - offset))
                self._ask(pb.FileDemand(read=pb.FileRange(id=file.id, offset=offset, size=size)))
                offset += size
            if len(data := self._answer().data) != sizes.popleft():
                raise CannotLoad(f"The controller sent too little or too much of {file.name}.")
            is_quick = time.monotonic() - started < READ_SECONDS
            size = self._read_bytes * 5 // 4 if is_quick else self._read_bytes // 2
            self._read_bytes = max(SMALLEST_READ_BYTES, min(size, LARGEST_READ_BYTES))
            yield data

    def tell(self, demand: pb.FileDemand) -> None:
        self._wait_for(self._call.write(demand))

    def drain(self) -> None:
        """A controller that is still writing when the call fails is not told the cause."""
        while self._num_unanswered:
            self._answer()

    def _ask(self, demand: pb.FileDemand) -> None:
        self.tell(demand)
        self._num_unanswered += 1

    def _answer(self) -> pb.FileSupply:
        self._num_unanswered -= 1
        if not isinstance(supply := self._wait_for(self._call.read()), pb.FileSupply):
            raise CannotLoad("The controller has ended the transfer.")
        return supply

    def _wait_for(self, step: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(step, self._loop).result()
        except grpc.aio.BaseError as error:
            raise CannotLoad("The connection to the controller broke.") from error
