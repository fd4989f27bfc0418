"""Decodes base64 as clients write it, a little at a time so that other streams keep flowing."""

import asyncio
import binascii
from collections.abc import AsyncIterator

CHUNK_CHARS = 2**18
_WHITE_SPACE = " \t\r\n"
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_ESCAPES = {f"%{ord(char):02{case}}": char for char in "+/=\r\n" for case in "Xx"}


async def decoded_chunks(text: str, start: int = 0) -> AsyncIterator[bytes]:
    """Takes line breaks, either alphabet, a URL's escapes and any padding. Raises ValueError."""
    if "%" in text:
        text, start = text[start:], 0
        for escape, char in _ESCAPES.items():
            text = text.replace(escape, char)
            await asyncio.sleep(0)
    tail = text[max(start, len(text) - CHUNK_CHARS) :]
    end = len(text) - len(tail) + len(tail.rstrip(_WHITE_SPACE + "="))
    pending = b""
    for offset in range(start, end, CHUNK_CHARS):
        if offset > start:
            await asyncio.sleep(0)
        chunk = text[offset : min(offset + CHUNK_CHARS, end)].encode("ascii")
        pending += chunk.translate(_FROM_URL_SAFE, _WHITE_SPACE.encode())
        num_whole = len(pending) - len(pending) % 4
        yield binascii.a2b_base64(pending[:num_whole], strict_mode=True)
        pending = pending[num_whole:]
    yield binascii.a2b_base64(pending + b"=" * (-len(pending) % 4), strict_mode=True)
