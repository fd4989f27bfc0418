"""A loaded text model: a vocabulary and an engine behind the worker contract."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import LoadedModel
from backends.skeleton.grants import Grants
from backends.text.constraint import Grammars
from backends.text.generation import Generation
from backends.text.loop import ComputeLoop, Engine
from backends.text.media.prompt import MediaReader, find_tiles, tokenize_segments
from backends.text.media.stand_ins import is_stand_in
from backends.text.vocabulary import Vocabulary

CAPABILITIES = (
    pb.CAPABILITY_GENERATE,
    pb.CAPABILITY_TOKENIZE,
    pb.CAPABILITY_RESUME,
    pb.CAPABILITY_HEAL,
    pb.CAPABILITY_CONSTRAINTS,
    pb.CAPABILITY_LOGPROBS,
)

# The most of a default context that memory is set aside for before a request needs it.
LARGEST_DEFAULT_CONTEXT = 8192
CONTEXT_IF_UNKNOWN = 4096


def choose_context_size(requested: int, trained: int) -> int:
    """Unless a size is asked for, the trained length. The backend cuts that to what fits."""
    return requested if requested > 0 else trained or CONTEXT_IF_UNKNOWN


class TextModel(LoadedModel):
    def __init__(
        self,
        facts: pb.ModelFacts,
        vocabulary: Vocabulary,
        engine: Engine,
        *,
        encoder_decoder: bool = False,
        grants: Grants | None = None,
        media: MediaReader | None = None,
    ) -> None:
        """`grants` is what the engine asks, if it takes memory on demand."""
        self._grants, self._media = grants, media
        self.facts = facts
        self._encoder_decoder = encoder_decoder
        self._vocabulary = vocabulary
        self._grammars = Grammars(vocabulary)
        self._loop = ComputeLoop(engine)

    def status(self) -> pb.StatusReply:
        return self._loop.status()

    def growth_requests(self, grants: AsyncIterator[pb.Grant]) -> AsyncGenerator[pb.Growth]:
        return self._grants.serve(grants) if self._grants else super().growth_requests(grants)

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        if request.media:
            return tokenize_segments(
                request, self._vocabulary, self._media, self.facts.context_size
            )
        return pb.TokenIds(ids=self._vocabulary.tokenize(request))

    def detokenize(self, request: pb.TokenIds) -> pb.Pieces:
        ids, pieces = request.ids, self._vocabulary.pieces
        text = (token for token in ids if not (self._media and is_stand_in(token)))
        self._vocabulary.check(text, "The request")
        return pb.Pieces(pieces=[b"" if is_stand_in(token) else pieces[token] for token in ids])

    async def generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateReply]:
        if request.constraint or request.token_ids.media:  # compiling and hashing take time
            generation = await asyncio.to_thread(self._begin, request)
        else:
            generation = self._begin(request)
        await self._prepare(generation)
        async with aclosing(self._loop.stream(generation)) as replies:
            async for reply in replies:
                yield reply

    async def _prepare(self, generation: Generation) -> None:
        """For a subclass that has something to wait for before the engine gets it."""

    def _begin(self, request: pb.GenerateRequest) -> Generation:
        return Generation(
            request,
            self._vocabulary,
            self.facts.context_size,
            constraint=self._grammars.compile(request) if request.constraint else None,
            encoder_decoder=self._encoder_decoder,
            tiles=find_tiles(request.token_ids, self._media),
        )
