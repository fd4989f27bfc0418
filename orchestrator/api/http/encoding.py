"""JSON for replies that may be huge, written in pieces so that the event loop stays free."""

import asyncio
import secrets
import time
from collections.abc import Iterable

from pydantic_core import to_json

# Stands for an array until that is spliced in. It never leaves the process, so no text holds it.
_PLACEHOLDER = secrets.token_hex(16)
TURN_SECONDS = 0.01


class EncodedArray:
    """An array that keeps its items as JSON, each encoded when it is added.

    As objects, millions of them would take seconds to encode, and stall the garbage collector too.
    """

    def __init__(self) -> None:
        self.encoded = bytearray()

    def copy(self) -> "EncodedArray":
        other = EncodedArray()
        other.encoded += self.encoded
        return other

    def append(self, item: object) -> None:
        if self.encoded:
            self.encoded += b","
        self.encoded += to_json(item)


async def encoded_array(items: Iterable[object]) -> EncodedArray:
    """Other requests have their turns meanwhile."""
    array, turn_ends = EncodedArray(), time.monotonic() + TURN_SECONDS
    for item in items:
        array.append(item)
        if time.monotonic() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = time.monotonic() + TURN_SECONDS
    return array


def json_bytes(value: object) -> bytes:
    """`value` may hold an `EncodedArray` anywhere."""
    arrays: list[EncodedArray] = []

    def stand_in(array: EncodedArray) -> str:
        arrays.append(array)
        return _PLACEHOLDER

    outline = to_json(value, fallback=stand_in)
    if not arrays:
        return outline
    first, *others = outline.split(to_json(_PLACEHOLDER))
    pieces: list[bytes | bytearray] = [first]
    for array, following in zip(arrays, others, strict=True):
        pieces += (b"[", array.encoded, b"]", following)
    return b"".join(pieces)
