"""Lays out each message's text and media as LocalAI's `template.multimodal` says."""

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.conversation import Media, Message, join_parts, split_at_media
from orchestrator.notice import Notice, NoticeCode
from orchestrator.prompt.go.interpreter import (
    GoTemplateError,
    NilSlice,
    RenderBudget,
    Struct,
    parse,
)

KEY = "template.multimodal"
# The first is llama.cpp's marker, and the others are those of LocalAI's older backends.
_MARKER = re.compile(r"<__media__>|\[(?:img|audio)-\d+\]")
_OLD_NAMES = {"image": "img", "audio": "audio"}


class _Unmarked(Exception):
    pass


def lay_out_media(
    source: str, messages: Sequence[Message], every: Sequence[Media], *, has_own_markers: bool
) -> tuple[list[Message], tuple[Notice, ...]]:
    """With `has_own_markers` the backend places the media, by markers that only it knows."""
    if not every:
        return list(messages), ()
    try:
        return _Layout(source, every, has_own_markers).apply(messages), ()
    except GoTemplateError as error:
        fault = f"failed ({error})"
    except _Unmarked:
        fault = "does not write .Text, and one <__media__> for each picture and sound"
    message = f"{KEY} {fault}, so the media were put before the text. Fix or remove that template."
    notice = Notice(NoticeCode.TEMPLATE_FAILED, message, key=KEY)
    return _Layout("", every, has_own_markers).apply(messages), (notice,)


class _Layout:
    def __init__(self, source: str, every: Sequence[Media], has_own_markers: bool) -> None:
        self._template = parse(source) if source else None
        self._budget = RenderBudget()
        self._every = every
        self._has_own_markers = has_own_markers
        self._ids: dict[str, int] = {}  # by placeholder; each kind counts from 0
        counts: Counter[str] = Counter()
        for media in every:
            self._ids[media.placeholder] = counts[media.kind]
            counts[media.kind] += 1

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        return [replace(message, content=self._content(message.content)) for message in messages]

    def _content(self, content: str) -> str:
        parts = split_at_media(content, self._every)
        own = [part for part in parts if isinstance(part, Media)]
        if not own:
            return content
        own.sort(key=lambda media: media.kind != "audio")  # as LocalAI's default has them
        text = join_parts(part for part in parts if isinstance(part, str))
        if self._template is None:
            return "".join(media.placeholder for media in own) + text
        # A marker in the client's text is hidden while those of the template are replaced.
        hiding = str(secrets.randbits(80))
        fields = {
            "Text": _MARKER.sub(lambda found: found[0][0] + hiding + found[0][1:], text),
            "Images": self._items(own, "image"),
            "Audio": self._items(own, "audio"),
            "Video": NilSlice(),
        }
        rendered = self._template.render(Struct("MultiModalData", fields), self._budget)
        if not (self._has_own_markers and not _MARKER.search(rendered)):
            rendered = self._with_placeholders(rendered, own)
        if text.strip() not in (rendered := rendered.replace(hiding, "")):
            raise _Unmarked
        return rendered

    def _items(self, own: list[Media], kind: str) -> list[Struct]:
        ids = (self._ids[media.placeholder] for media in own if media.kind == kind)
        return [Struct("MultimodalContent", {"ID": number}) for number in ids]

    def _with_placeholders(self, rendered: str, own: list[Media]) -> str:
        left = {f"[{_OLD_NAMES[one.kind]}-{self._ids[one.placeholder]}]": one for one in own}
        if len(_MARKER.findall(rendered)) != len(own):
            raise _Unmarked
        return _MARKER.sub(
            lambda found: left.pop(found[0] if found[0] in left else next(iter(left))).placeholder,
            rendered,
        )
