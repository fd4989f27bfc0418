"""The pictures that a command sends with a user's message."""

import base64
import mimetypes
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.service.text.media_input.settings import MOST_MEGABYTES

Part = dict[str, Any]
ImageFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--image",
        metavar="FILE",
        help="A picture to send before the text. Give it again for another.",
        show_default=False,
    ),
]


class UnreadablePicture(Exception):
    pass


def image_part(file: Path) -> Part:
    try:
        with file.expanduser().open("rb") as opened:
            data = opened.read(MOST_MEGABYTES * 2**20 + 1)
    except OSError as error:
        raise UnreadablePicture(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    if len(data) > MOST_MEGABYTES * 2**20:
        raise UnreadablePicture(f"{file} is over {MOST_MEGABYTES} MB. Send a smaller picture.")
    media_type = mimetypes.guess_type(file)[0] or "application/octet-stream"
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def user_message(text: str, images: Sequence[Part]) -> dict[str, Any]:
    content = [*images, {"type": "text", "text": text}] if images else text
    return {"role": "user", "content": content}
