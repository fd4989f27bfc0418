"""A model's tokens, and tokenising with ranges in which markers stay plain text."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import BadRequest
from backends.text.infill import find_infill_tokens

# Control characters that no marker contains and no tokenizer takes for white space.
WEDGE_CANDIDATES = (*range(0x01, 0x09), *range(0x0E, 0x1C), 0x7F)


class Vocabulary(ABC):
    """An engine gives the facts and `encode`; the rest follows from them."""

    def __init__(self, pieces: Sequence[bytes], facts: pb.Vocabulary) -> None:
        self.pieces = pieces
        self.facts = facts
        facts.size = len(pieces)
        facts.longest_token_bytes = max(map(len, pieces))
        if infill := find_infill_tokens(facts):
            facts.infill.CopyFrom(infill)
        self._starting_with: dict[bytes, NDArray[np.intp]] = {}

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The engine's own ids for the text, with special tokens matched and none added."""

    @abstractmethod
    def frame(self, ids: list[int]) -> list[int]:
        """The ids with what the model expects around a prompt. Never empty."""

    def start_once(self, ids: list[int], *, add_bos: bool) -> list[int]:
        """The `frame` of a causal model: one BOS if the template or the tokenizer asks for one."""
        if not self.facts.HasField("bos"):
            return ids or [self.facts.eos]
        bos = self.facts.bos
        written = next((n for n, token in enumerate(ids) if token != bos), len(ids))
        return [bos, *ids[written:]] if add_bos or written or not ids else ids

    def tokenize(self, request: pb.TokenizeRequest) -> list[int]:
        cuts = self._cuts_inside_markers(request.text, request.plain)
        if request.no_leading_space:
            ids = self._encode_unspaced(request.text, cuts)
        else:
            ids = self._encode_cut(request.text, cuts)
        return self.frame(ids) if request.as_prompt else ids

    def encode_continuation(self, text: str) -> list[int]:
        """The ids of a text in mid-reply: no control token, and no space put before it.

        Their pieces join to exactly the text, or else the list is empty.
        """
        cuts = [
            start + 1
            for start, end in self._find_markers(text)
            if text[start:end] in self._controls
        ]
        ids = self._encode_unspaced(text, cuts)
        return ids if b"".join(self.pieces[token] for token in ids) == text.encode() else []

    def check(self, ids: Iterable[int], what: str) -> None:
        if (highest := max(ids, default=0)) >= len(self.pieces):
            raise BadRequest(
                f"{what} holds the token id {highest}, but this model's ids end at "
                f"{len(self.pieces) - 1}. Use ids from this model's own tokenizer."
            )

    def starting_with(self, prefix: bytes) -> NDArray[np.intp]:
        if prefix not in self._starting_with:
            ids = [token for token, piece in enumerate(self.pieces) if piece.startswith(prefix)]
            self._starting_with[prefix] = np.array(ids, np.intp)
        return self._starting_with[prefix]

    def _cuts_inside_markers(self, text: str, plain: Sequence[pb.Range]) -> list[int]:
        """One position inside each special token that overlaps a plain range."""
        if not plain:
            return []
        ends = [span.end for span in plain]
        cuts = []
        for start, end in self._find_markers(text):
            following = bisect_right(ends, start)
            if following < len(plain) and plain[following].start < end:
                cuts.append(start + 1)
        return cuts

    def _encode_unspaced(self, text: str, cuts: list[int]) -> list[int]:
        if self.facts.adds_leading_space and self._wedge:
            return self._encode_cut(text, [0, *cuts])[1:]  # the wedge keeps that space apart
        return self._encode_cut(text, cuts)

    def _encode_cut(self, text: str, cuts: list[int]) -> list[int]:
        """Encode the text in one piece with a wedge driven into each cut, then pull the wedges.

        Encoding the parts one by one would give each a SentencePiece space, and switching special
        tokens off would still match the user-defined ones.
        """
        parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        if not cuts or self._wedge is None:
            return [token for part in parts for token in self.encode(part)]
        wedge, wedge_id = self._wedge
        # The text may hold the wedge's character itself: those occurrences stay.
        stays = iter([own for part in parts for own in [True] * part.count(wedge) + [False]])
        ids = self.encode(wedge.join(parts))
        return [token for token in ids if token != wedge_id or next(stays)]

    def _find_markers(self, text: str) -> Iterator[tuple[int, int]]:
        """The span of the longest special token at each position where one starts."""
        markers, lengths = self._markers, self._marker_lengths
        for start in range(len(text)):
            for length in lengths.get(text[start : start + 2], ()):
                if (found := text[start : start + length]) in markers:
                    yield start, start + len(found)
                    break

    @cached_property
    def _markers(self) -> set[str]:
        return {token.text for token in self.facts.special_tokens if len(token.text.strip()) > 1}

    @cached_property
    def _controls(self) -> set[str]:
        return {token.text for token in self.facts.special_tokens if token.control}

    @cached_property
    def _marker_lengths(self) -> dict[str, list[int]]:
        """Longest first, by the first two characters. A regex would try thousands in turn."""
        lengths = defaultdict(set)
        for marker in self._markers:
            lengths[marker[:2]].add(len(marker))
        return {opening: sorted(found, reverse=True) for opening, found in lengths.items()}

    @cached_property
    def _wedge(self) -> tuple[str, int] | None:
        """A character that is one token and part of no other, so that it never merges."""
        counts = Counter(b"".join(self.pieces))
        for byte in WEDGE_CANDIDATES:
            if counts[byte] == 1:
                token = self.encode(f"a{chr(byte)}")[-1]
                if self.pieces[token] == bytes([byte]):
                    return chr(byte), token
        return None
