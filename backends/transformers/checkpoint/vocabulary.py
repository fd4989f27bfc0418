"""A transformers tokenizer as a `Vocabulary`."""

from collections.abc import Iterable

from transformers import PreTrainedTokenizerBase

from backends.protocol import worker_pb2 as pb
from backends.text.vocabulary import Vocabulary
from backends.transformers.checkpoint.pieces import read_pieces


class TransformersVocabulary(Vocabulary):
    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        width: int,
        end_tokens: Iterable[int],
        *,
        encoder_decoder: bool = False,
    ) -> None:
        super().__init__(read_pieces(tokenizer, width), _describe(tokenizer, width, end_tokens))
        self._tokenizer = tokenizer
        self._encoder_decoder = encoder_decoder
        bare, framed = self.encode("a"), list(tokenizer.encode("a"))
        start = framed.index(bare[0])
        self._opening, self._closing = framed[:start], framed[start + len(bare) :]
        self.facts.prompt_opening.extend(self._opening)
        self.facts.adds_leading_space = b"".join(self.pieces[token] for token in bare) == b" a"

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=False, verbose=False
        )
        return ids

    def frame(self, ids: list[int]) -> list[int]:
        if ids[: len(self._opening)] != self._opening:
            ids = self._opening + ids
        # A closing EOS would tell a causal model that the text it should continue is over.
        if self._encoder_decoder and ids[-len(self._closing) :] != self._closing:
            ids = ids + self._closing
        return self.start_once(ids, add_bos=False)


def _describe(
    tokenizer: PreTrainedTokenizerBase, width: int, end_tokens: Iterable[int]
) -> pb.Vocabulary:
    ids = range(width)  # a config's defaults, and a tokenizer's late additions, may lie outside
    ends = [token for token in dict.fromkeys([tokenizer.eos_token_id, *end_tokens]) if token in ids]
    return pb.Vocabulary(
        special_tokens=[
            pb.SpecialToken(id=token, text=added.content, control=added.special)
            for token, added in sorted(tokenizer.added_tokens_decoder.items())
            if token in ids
        ],
        bos=tokenizer.bos_token_id if tokenizer.bos_token_id in ids else None,
        eos=ends[0] if ends else None,
        end_tokens=ends,
    )
