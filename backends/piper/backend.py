"""The Piper backend. A wrong file is refused before the engine sees it."""

from collections.abc import Callable
from pathlib import Path

from backends.piper.voice_files import read_settings
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import Backend, LoadedModel

WORKING_BYTES = 400 * 2**20  # to say the longest phrase


class PiperBackend(Backend):
    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        read_settings(request.model)
        return _describe(request.model)

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        settings = read_settings(request.model)
        from backends.piper.model import PiperModel

        on_progress()
        return PiperModel(request, settings, _describe(request.model))


def _describe(model: str) -> pb.ModelFacts:
    weights_bytes = Path(model).stat().st_size
    return pb.ModelFacts(
        capabilities=[pb.CAPABILITY_SPEAK],
        architecture="vits",
        memory=pb.MemoryEstimate(weights_bytes=weights_bytes, cache_bytes=WORKING_BYTES),
    )
