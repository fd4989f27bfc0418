"""The worker contract, carried out by a LocalAI backend."""

import json
import math
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from pathlib import Path
from threading import Event
from typing import Any

import grpc

from backends.localai import media
from backends.localai.connection import OPTIONS, BackendConnection, is_program
from backends.localai.options import (
    PASSED_KEYS,
    VOICE_KEYS,
    model_options,
    predict_options,
    speech_language,
    written_voice,
)
from backends.localai.text import StreamedText, whole_text
from backends.localai.token_limit import TokenLimit, engine_of
from backends.protocol import localai_pb2 as localai
from backends.protocol import worker_pb2 as pb
from backends.protocol.localai_pb2_grpc import BackendStub
from backends.registry import without_build
from backends.skeleton.backend import Backend, LoadedModel
from backends.skeleton.errors import BadRequest, CannotLoad, MissingFile
from backends.skeleton.steps import Steps, divisible

TEXT_TOKEN, END_TOKEN = 0, 1
# The protocol cannot ask what a backend does. One that lacks a call says so when it gets it.
CAPABILITIES = (
    pb.CAPABILITY_GENERATE,
    pb.CAPABILITY_CHAT,
    pb.CAPABILITY_TOKENIZE_ONLY,
    pb.CAPABILITY_EMBED,
    pb.CAPABILITY_RERANK,
    pb.CAPABILITY_TRANSCRIBE,
    pb.CAPABILITY_SPEAK,
    pb.CAPABILITY_DRAW,
)
FIXED_VOICES = ("piper",)  # it would ignore a reference voice without a word


class LocalAIBackend(Backend):
    def __init__(self, target: str, folder: Path, name: str = "") -> None:
        self._target = target
        self._folder = folder
        self._name = without_build(name)

    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        keys = ["engine_args", "known_input_modalities", "options", *PASSED_KEYS]
        return pb.ModelFacts(
            capabilities=[*CAPABILITIES, *_senses(request)],
            context_size=max(0, request.context_size),
            vocabulary=pb.Vocabulary(end_tokens=[END_TOKEN]),
            config_keys=[*keys, *VOICE_KEYS] if self._takes_voice else keys,
        )

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        options = model_options(request, self._folder)
        if options.audio_path and not os.path.exists(options.audio_path):  # noqa: PTH110
            # Most backends would not look for it before the first request.
            if self._takes_voice and is_program(self._target):
                raise MissingFile(
                    f"There is no file {options.audio_path} for the reference voice. "
                    "Put it there, or correct audio_path.",
                    keys=VOICE_KEYS,
                )
            options.audio_path = written_voice(request)  # its own machine may have it
        link = BackendConnection(self._target, on_progress)
        result = link.call(link.stub.LoadModel, options, on_progress)
        if not result.success:
            raise CannotLoad(result.message or "The backend refused it, and gave no reason.")
        facts, engine = self.inspect(request), engine_of(self._name, self._target)
        return LocalAIModel(facts, link, options, engine, speech_language(request))

    @property
    def _takes_voice(self) -> bool:
        return self._name not in FIXED_VOICES


class LocalAIModel(LoadedModel):
    def __init__(
        self,
        facts: pb.ModelFacts,
        link: BackendConnection,
        options: localai.ModelOptions,
        engine: str = "",
        language: str = "",
    ) -> None:
        self.facts = facts
        self._link = link
        self._options = options
        self._limit = TokenLimit(engine, options)
        self._language = language
        self._running = 0

    def status(self) -> pb.StatusReply:
        # The protocol cannot tell a long prompt from a hang, so time counts as progress.
        return pb.StatusReply(progress=int(time.monotonic()), running=self._running)

    async def generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateReply]:
        options = predict_options(request, self._options, self._limit.to_send(request))
        yield pb.GenerateReply(accepted=pb.Accepted())
        counts, num_replies, num_tokens = localai.Reply(), 0, 0
        self._running += 1
        try:
            async with aclosing(self._predict(options)) as replies:
                async for reply, piece in replies:
                    counts = reply if reply.tokens else counts
                    num_replies += 1
                    if piece:
                        # One reply for each token, and it is empty if the text is held back.
                        num_tokens = num_replies
                        yield _token(TEXT_TOKEN, piece)
        finally:
            self._running -= 1
        num_tokens = counts.tokens or num_tokens
        finished = self._limit.ending(request, options.tokens, counts.prompt_tokens, num_tokens)
        if finished.reason == pb.FINISH_REASON_END_TOKEN:
            yield _token(END_TOKEN, b"")
        finished.MergeFrom(
            pb.Finished(
                prompt_tokens=counts.prompt_tokens or None, completion_tokens=counts.tokens or None
            )
        )
        yield pb.GenerateReply(finished=finished)

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        if request.as_prompt or request.plain:
            raise BadRequest(
                "This backend tokenizes in its own way. Leave out add_special and parse_special."
            )
        options = localai.PredictOptions(prompt=request.text, model_identity=self._options.model)
        return pb.TokenIds(ids=self._caller(Event())("TokenizeString", options).tokens)

    @divisible
    def embed(self, request: pb.EmbedRequest, cancelled: Event) -> Steps[pb.EmbedReply]:
        reply = pb.EmbedReply()
        for text in request.texts:
            if reply.vectors:
                yield
            options = localai.PredictOptions(embeddings=text, model_identity=self._options.model)
            result = self._caller(cancelled)("Embedding", options)
            reply.vectors.add(values=result.embeddings)
            reply.prompt_tokens += result.prompt_tokens
        return reply

    def rerank(self, request: pb.RerankRequest, cancelled: Event) -> pb.RerankReply:
        documents = request.documents
        asked = localai.RerankRequest(
            query=request.query, documents=documents, top_n=len(documents)
        )
        result = self._caller(cancelled)("Rerank", asked)
        in_order = sorted(result.results, key=lambda document: document.index)
        scores = [document.relevance_score for document in in_order]
        if not all(0 <= score <= 1 for score in scores):  # logits
            scores = [(1 + math.tanh(score / 2)) / 2 for score in scores]
        return pb.RerankReply(scores=scores, prompt_tokens=result.usage.total_tokens)

    def transcribe(self, request: pb.TranscribeRequest, cancelled: Event) -> pb.Transcript:
        return media.transcribe(self._caller(cancelled), request, self._options)

    def speak(self, request: pb.SpeakRequest, cancelled: Event) -> Iterator[pb.Audio]:
        request.language = request.language or self._language
        return media.speak(self._caller(cancelled), request, self._options)

    def draw(self, request: pb.DrawRequest, cancelled: Event) -> pb.DrawReply:
        return media.draw(self._caller(cancelled), request)

    def _caller(self, cancelled: Event) -> media.Call:
        link = self._link
        return lambda method, request: link.call(
            getattr(link.stub, method), request, lambda: not cancelled.is_set()
        )

    async def _predict(
        self, options: localai.PredictOptions
    ) -> AsyncGenerator[tuple[localai.Reply, bytes]]:
        """Each reply, with the text that it adds. Closing the channel cancels the call."""
        link = self._link
        async with grpc.aio.insecure_channel(link.address, OPTIONS) as channel:
            stub: Any = BackendStub(channel)
            with link.translating_errors():
                if options.tools:
                    reply = await stub.Predict(options, metadata=link.metadata)
                    yield reply, whole_text(reply)
                    return
                text = StreamedText()
                async for reply in stub.PredictStream(options, metadata=link.metadata):
                    yield reply, text.feed(reply)


def _senses(request: pb.LoadRequest) -> list[pb.Capability.ValueType]:
    """A backend that cannot see ignores a picture without a word, so the YAML must say so."""
    named = str(json.loads(request.config_json or "{}").get("known_input_modalities", ""))
    sees = "image" in named or request.projector.path
    return [*[pb.CAPABILITY_SEE] * bool(sees), *[pb.CAPABILITY_HEAR] * ("audio" in named)]


def _token(token: int, piece: bytes) -> pb.GenerateReply:
    return pb.GenerateReply(tokens=pb.Tokens(tokens=[pb.Token(id=token, piece=piece)]))
