"""The diffusers backend. Importing torch takes seconds, so a wrong model is refused before it."""

from collections.abc import Callable

from backends.diffusers.weights import find_weights
from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import Backend, LoadedModel


class DiffusersBackend(Backend):
    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        weights = find_weights(request.model)
        from backends.diffusers.loader import PipelineLoader

        return PipelineLoader(request, weights).facts

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        weights = find_weights(request.model)
        on_progress()
        from backends.diffusers.loader import PipelineLoader
        from backends.torch_device import forget_reclaimable

        on_progress()
        forget_reclaimable(request)
        return PipelineLoader(request, weights).load()
