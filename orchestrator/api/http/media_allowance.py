"""Lets a body be over --upload-limit by its pictures and sounds alone.

It is settled before the JSON is parsed, as a long string costs the parser next to nothing, and as
many bytes of small values would cost seconds.
"""

import asyncio
import re

from orchestrator.api.settings import Limits
from orchestrator.errors import TooLarge

# Up to the first quote of a value that holds a file, in any dialect.
_FIELD = re.compile(
    rb'"(?:url|image_url|audio_url|data|(images))"\s{0,99}:(?(1)\s{0,99}\[)\s{0,99}"'
)
_NEXT_ITEM = re.compile(rb'\s{0,99},\s{0,99}"')
WINDOW_BYTES = 2**20
MOST_FILES = 10_000


async def check_size_without_media(limits: Limits, body: bytes) -> None:
    most = limits.upload_limit * 2**20
    position = num_media_bytes = num_files = 0
    while len(body) - num_media_bytes > most:
        if position - num_media_bytes > most or num_files > MOST_FILES:
            raise TooLarge(
                f"Without its pictures and sounds, the body is over {limits.upload_limit} MB. "
                "Send less, or raise --upload-limit."
            )
        await asyncio.sleep(0)
        # The windows overlap by more than a field's name and its white space.
        field = found = _FIELD.search(body, position, position + WINDOW_BYTES + 1024)
        if not field:
            position += WINDOW_BYTES
        while field and found and num_files <= MOST_FILES:
            end = max(found.end(), body.find(b'"', found.end()))
            num_media_bytes += end - found.end()
            position, num_files = end + 1, num_files + 1
            found = _NEXT_ITEM.match(body, position) if field[1] else None
