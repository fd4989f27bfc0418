"""Gets the bytes of one request's media, out of their base64 or from their URLs."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from gallery.errors import GalleryError, UntrustedSource
from gallery.uris import without_password
from orchestrator.conversation import Conversation, Media
from orchestrator.errors import InvalidRequest
from orchestrator.service.text.media_input.base64_text import decoded_chunks
from orchestrator.service.text.media_input.modalities import MODALITIES
from orchestrator.service.text.media_input.settings import MediaSettings

PARALLEL_FETCHES = 8
SHOWN_CHARS = 200
_SCHEME = re.compile(r"\s{0,99}([a-zA-Z][\w+.-]{0,31}):")


class MediaLoader:
    """It remembers them, so that a reply which goes on with another worker has the same ones."""

    def __init__(self, settings: MediaSettings) -> None:
        self._settings = settings
        self._loaded: dict[str, bytes] = {}  # by placeholder
        self._num_bytes = 0

    async def load(self, conversation: Conversation) -> Conversation:
        every = conversation.media
        if len(every) > (most := self._settings.max_count):
            raise InvalidRequest(
                f"The request has {len(every)} pictures and sounds, and the limit is {most}. "
                "Send fewer, or raise --max-media.",
                param=every[most].param,
            )
        remote = []
        for media in every:
            if media.placeholder in self._loaded:
                continue
            if self._is_remote(media):
                remote.append(media)
            else:
                await self._decode(media)
        if remote:
            await self._fetch_all(remote)
        messages = (
            replace(message, media=tuple(map(self._with_data, message.media)))
            for message in conversation.messages
        )
        return replace(conversation, messages=tuple(messages))

    def _with_data(self, media: Media) -> Media:
        return replace(media, source="", data=self._loaded[media.placeholder])

    def _is_remote(self, media: Media) -> bool:
        scheme = found[1].lower() if (found := _SCHEME.match(media.source)) else "data"
        if scheme == "data":
            return False
        if scheme not in ("http", "https"):
            raise _refusal(media, f"is a {scheme}: URL, which the server does not read")
        if not self._settings.fetches:
            cause = "is a URL, and this server fetches none, as it has --disable-media-urls"
            raise _refusal(media, cause)
        return True

    async def _decode(self, media: Media) -> None:
        # The media type before the comma is often wrong, so the worker goes by the bytes.
        start = media.source.find(",") + 1 if _SCHEME.match(media.source) else 0
        try:
            await self._keep(media, decoded_chunks(media.source, start))
        except ValueError:
            raise _refusal(media, "is neither valid base64 nor an http(s) URL") from None

    async def _fetch_all(self, remote: list[Media]) -> None:
        lanes = asyncio.Semaphore(PARALLEL_FETCHES)
        deadline = asyncio.get_running_loop().time() + self._settings.fetch_seconds

        async def fetch(media: Media) -> None:
            async with lanes:
                await self._fetch(media, deadline)

        try:
            async with asyncio.TaskGroup() as fetches:
                for media in remote:
                    fetches.create_task(fetch(media))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _fetch(self, media: Media, deadline: float) -> None:
        from gallery.transfer.fetch import fetch_chunks  # httpx is slow to import

        url = media.source.strip()
        failed = f"could not be fetched from {without_password(url)[:SHOWN_CHARS]!r}"
        try:
            async with (
                asyncio.timeout_at(deadline),
                aclosing(fetch_chunks(url, self._settings.trust)) as chunks,
            ):
                await self._keep(media, chunks)
        except TimeoutError:
            cause = f"{failed} within the --media-timeout of {self._settings.fetch_seconds:g} s"
            raise _refusal(media, cause) from None
        except UntrustedSource:
            cause = (
                f"{failed}, as that leads to a private address or away from http(s). The server's "
                "operator can allow a private host with --allowed-download-hosts"
            )
            raise _refusal(media, cause) from None
        except GalleryError as error:
            raise _refusal(media, f"{failed}: {error}") from None

    async def _keep(self, media: Media, chunks: AsyncIterator[bytes]) -> None:
        pieces, limit = [], self._settings.max_megabytes
        async for chunk in chunks:
            pieces.append(chunk)
            self._num_bytes += len(chunk)
            if self._num_bytes > limit * 2**20:
                raise InvalidRequest(
                    f"With {media.param}, the request's pictures and sounds are over the limit of "
                    f"{limit} MB. Send fewer or smaller ones, or raise --media-limit.",
                    param=media.param,
                )
        if not (data := b"".join(pieces)):
            raise _refusal(media, "is empty, or names a stored file, which is not supported")
        self._loaded[media.placeholder] = data


def _refusal(media: Media, cause: str) -> InvalidRequest:
    noun = MODALITIES[media.kind].noun
    return InvalidRequest(
        f"The {noun} of {media.param} {cause}. Send the file's own bytes in base64.",
        param=media.param,
    )
