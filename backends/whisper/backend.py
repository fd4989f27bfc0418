"""The whisper.cpp backend. A wrong file is refused before the engine sees it."""

from collections.abc import Callable

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import Backend, LoadedModel
from backends.whisper.header import WhisperHeader, read_header


class WhisperBackend(Backend):
    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        return _describe(read_header(request.model))

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        header = read_header(request.model)
        from backends.whisper.model import WhisperModel

        on_progress()
        return WhisperModel(request, _describe(header), header.english_only)


def _describe(header: WhisperHeader) -> pb.ModelFacts:
    return pb.ModelFacts(
        capabilities=[pb.CAPABILITY_TRANSCRIBE],
        architecture="whisper",
        memory=pb.MemoryEstimate(weights_bytes=header.file_bytes, cache_bytes=header.working_bytes),
    )
