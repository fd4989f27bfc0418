"""The interface that an engine implements. proto/worker.proto says what each message means."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from threading import Event

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import Unsupported


class LoadedModel:
    """A model in memory. Override what `facts.capabilities` promises.

    Plain methods may block. Those that take `cancelled` run one at a time, and may return or raise
    anything once it is set. A long one should be `divisible`, so that others can run between its
    steps. The rest may be called from several threads at once.
    """

    facts: pb.ModelFacts

    def status(self) -> pb.StatusReply:
        """Must not block. The skeleton adds the load's progress and the process's memory."""
        return pb.StatusReply()

    def growth_requests(self, grants: AsyncIterator[pb.Grant]) -> AsyncGenerator[pb.Growth]:
        """For a model that takes memory on demand. Runs on the event loop."""
        raise Unsupported("This model takes all of its memory when it is loaded.")

    def tokenize(self, request: pb.TokenizeRequest) -> pb.TokenIds:
        raise Unsupported("This model has no tokenizer to offer.")

    def detokenize(self, request: pb.TokenIds) -> pb.Pieces:
        raise Unsupported("This model has no tokenizer to offer.")

    def generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateReply]:
        """Runs on the event loop, and is closed when the controller cancels."""
        raise Unsupported("This model cannot generate text.")

    async def probe_cache(self, request: pb.TokenIds) -> pb.PromptReading:
        raise Unsupported("This model keeps no prompts.")

    async def flush_cache(self) -> None:
        raise Unsupported("This model keeps no prompts on disk.")

    def embed(self, request: pb.EmbedRequest, cancelled: Event) -> pb.EmbedReply:
        raise Unsupported("This model cannot embed text.")

    def rerank(self, request: pb.RerankRequest, cancelled: Event) -> pb.RerankReply:
        raise Unsupported("This model cannot rerank.")

    def transcribe(self, request: pb.TranscribeRequest, cancelled: Event) -> pb.Transcript:
        raise Unsupported("This model cannot transcribe speech.")

    def speak(self, request: pb.SpeakRequest, cancelled: Event) -> Iterator[pb.Audio]:
        raise Unsupported("This model cannot speak.")

    def draw(self, request: pb.DrawRequest, cancelled: Event) -> pb.DrawReply:
        raise Unsupported("This model cannot draw.")


class Backend(ABC):
    @abstractmethod
    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts: ...

    @abstractmethod
    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel: ...
