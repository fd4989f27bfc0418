"""Reads a URL that a request named, under a trust policy, in a task that can be cancelled."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from importlib.metadata import version
from typing import Any

import httpx

from gallery.errors import GalleryError, UntrustedSource
from gallery.transfer.network import check_url, tls_context
from gallery.transfer.trust import TrustPolicy

MAX_REDIRECTS = 10
HEADERS = {
    "User-Agent": f"Podium/{version('podium')}",  # some hosts refuse a library's default
    "Accept-Encoding": "identity",  # a compressed body could unpack to any size
}


async def fetch_chunks(url: str, trust: TrustPolicy) -> AsyncGenerator[bytes]:
    """The caller limits size and time. Unlike a download, it sends no token of the operator's."""
    verify = await asyncio.to_thread(tls_context)
    try:
        async with httpx.AsyncClient(verify=verify, headers=HEADERS, timeout=None) as client:
            request = client.build_request("GET", url)
            # httpx would read the whole body of each redirect, however long.
            for _ in range(MAX_REDIRECTS + 1):
                await _guard(request, trust)
                async with aclosing(await client.send(request, stream=True)) as response:
                    if response.next_request is None:
                        if not response.is_success:
                            raise GalleryError(f"the host answered {response.status_code}")
                        async for chunk in response.aiter_raw():
                            yield chunk
                        return
                    request = response.next_request
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise GalleryError(str(error).rstrip(".") or type(error).__name__) from error
    raise GalleryError(f"it redirects more than {MAX_REDIRECTS} times")


async def _guard(request: httpx.Request, trust: TrustPolicy) -> None:
    if not 0 <= (request.url.port or 0) < 2**16:
        raise GalleryError("there is no such port")
    check_socket = await asyncio.to_thread(check_url, request.url, trust)

    async def trace(event: str, details: dict[str, Any]) -> None:
        try:
            check_socket(event, details)
        except UntrustedSource:
            await details["return_value"].aclose()
            raise

    request.extensions = {**request.extensions, "trace": trace}
