"""Builds a fill-in-the-middle prompt, in the markers and the order of the model's family.

Its parts are tokenized one by one, as in training, and a marker in any of them stays text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.request import Infill, SourceFile
from orchestrator.service.text.profile import ModelProfile

# llama-server's own words, so that a model reads the same prompt on both.
REPOSITORY_NAME, FILE_NAME, SNIPPET_HEADER = "myproject", "filename", "\n\n--- snippet ---\n\n"
# A text that is far too long is cut to this before it is tokenized. Code has about three.
MOST_CHARACTERS_PER_TOKEN = 16
NUM_MARKERS = 3


class CannotFillIn(InvalidRequest):
    """The model has no fill-in-the-middle tokens."""


@dataclass(frozen=True)
class Span:
    text: str = ""
    tokens: tuple[int, ...] = ()

    def __add__(self, other: "Span") -> "Span":
        return Span(self.text + other.text, self.tokens + other.tokens)

    def __len__(self) -> int:
        return len(self.tokens)


class InfillBuilder:
    def __init__(self, profile: ModelProfile, worker: Worker) -> None:
        if not profile.facts.vocabulary.HasField("infill"):
            raise CannotFillIn(
                f"{profile.model.name!r} has no fill-in-the-middle tokens, so it cannot take a "
                "suffix. Leave that out, or use a code model such as Qwen2.5-Coder.",
                param="suffix",
            )
        self._profile = profile
        self._worker = worker
        self._markers = profile.facts.vocabulary.infill
        self._cut: list[str] = []

    @property
    def notices(self) -> tuple[Notice, ...]:
        model = self._profile.model
        message = (
            f"The context of {model.name!r} holds {self._profile.facts.context_size} tokens, so "
            f"the prompt lacks {' and '.join(self._cut)}. Send less, or raise context_size in "
            f"{model.where('context_size')}."
        )
        return (Notice(NoticeCode.PROMPT_CUT, message),) if self._cut else ()

    async def build(self, infill: Infill, reply_tokens: int) -> Span:
        """Its text leaves out the tokenizer's opening, as any prompt's does."""
        opening = Span("", tuple(self._profile.facts.vocabulary.prompt_opening))
        if infill.other_files is None:
            prefix, suffix = await self._prefix(infill), await self._text(infill.suffix)
            return opening + self._arranged(Span(), prefix, suffix)
        repository = await self._heading("repository", REPOSITORY_NAME)
        own_name = await self._heading("file_separator", FILE_NAME)
        if not own_name and self._follows_files(infill):
            own_name = await self._text(SNIPPET_HEADER)
        room = self._profile.facts.context_size - reply_tokens - NUM_MARKERS
        room = max(0, room - len(opening + repository + own_name))
        prefix, suffix = await self._around_cursor(infill, room)
        # What a cut file leaves over changes at each keystroke, and would spoil the cache.
        room = 0 if self._cut else room - len(prefix + suffix)
        files = await self._newest_files(infill.other_files, room)
        return opening + self._arranged(repository + files + own_name, prefix, suffix)

    def _arranged(self, files: Span, prefix: Span, suffix: Span) -> Span:
        before, after = self._marker("prefix"), self._marker("suffix") + suffix
        if self._markers.suffix_first:
            return after + before + files + prefix + self._marker("middle")
        return files + before + prefix + after + self._marker("middle")

    async def _around_cursor(self, infill: Infill, room: int) -> tuple[Span, Span]:
        """Three quarters of the room are the prefix's, and each may have what the other leaves.

        Both are cut in coarse steps, so that the next keystroke finds the same start in the cache.
        """
        most_characters = room * MOST_CHARACTERS_PER_TOKEN
        skipped = _round_up(len(infill.prefix) - most_characters, most_characters // 4)
        prefix = await self._prefix(infill, skipped)
        suffix = await self._text(infill.suffix[:most_characters])
        if len(prefix + suffix) > room:
            step = room // 8
            kept = max(room // 4, room - _round_up(len(prefix), step))
            suffix = await self._spelled(suffix.tokens[:kept]) if kept < len(suffix) else suffix
            if start := _round_up(len(prefix + suffix) - room, step):
                prefix = await self._from_next_line(prefix.tokens[start:], step)
        if prefix.text != infill.prefix:
            self._cut.append("the start of the file")
        if suffix.text != infill.suffix:
            self._cut.append("the end of the file")
        return prefix, suffix

    async def _newest_files(self, files: Sequence[SourceFile], room: int) -> Span:
        kept: list[Span] = []
        for file in reversed(files):
            if len(file.text) > room * MOST_CHARACTERS_PER_TOKEN:
                break
            span = await self._file(file)
            if (room := room - len(span)) < 0:
                break
            kept.append(span)
        if num_dropped := len(files) - len(kept):
            self._cut.append(f"the first {num_dropped} of the {len(files)} other files")
        kept.reverse()
        tokens = tuple(token for span in kept for token in span.tokens)
        return Span("".join(span.text for span in kept), tokens)

    async def _file(self, file: SourceFile) -> Span:
        if separator := self._marker("file_separator"):
            return separator + await self._text(f"{file.name}\n{file.text}")
        return await self._text(SNIPPET_HEADER + file.text)

    async def _heading(self, role: str, name: str) -> Span:
        marker = self._marker(role)
        return marker + await self._text(f"{name}\n") if marker else marker

    def _marker(self, role: str) -> Span:
        """Empty if the family has none."""
        token = next((id for field, id in self._markers.ListFields() if field.name == role), None)
        if token is None:
            return Span()
        return Span(self._profile.special_tokens[token].replace("▁<", " <", 1), (token,))

    def _follows_files(self, infill: Infill) -> bool:
        """Whether the prefix goes on from other files, with no marker between."""
        return self._markers.suffix_first and bool(infill.other_files)

    async def _prefix(self, infill: Infill, start: int = 0) -> Span:
        spaced = self._markers.spaced_prefix and not self._follows_files(infill)
        return await self._text(infill.prefix[start:], spaced=spaced)

    async def _text(self, text: str, *, spaced: bool = False) -> Span:
        if not text:
            return Span()
        whole = pb.Range(start=0, end=len(text))
        request = pb.TokenizeRequest(text=text, plain=[whole], no_leading_space=not spaced)
        return Span(text, tuple(await self._worker.tokenize(request)))

    async def _spelled(self, tokens: tuple[int, ...]) -> Span:
        return Span(b"".join(await self._worker.detokenize(tokens)).decode(errors="ignore"), tokens)

    async def _from_next_line(self, tokens: tuple[int, ...], within: int) -> Span:
        pieces = await self._worker.detokenize(tokens[:within])
        start = next((at + 1 for at, piece in enumerate(pieces) if b"\n" in piece), 0)
        return await self._spelled(tokens[start:])


def _round_up(excess: int, step: int) -> int:
    step = max(1, step)
    return max(0, -(-excess // step) * step)
