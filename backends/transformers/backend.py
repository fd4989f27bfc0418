"""The transformers backend. Importing torch takes seconds, so a wrong model is refused first."""

from collections.abc import Callable

from backends.protocol import worker_pb2 as pb
from backends.skeleton.backend import Backend, LoadedModel
from backends.transformers.checkpoint.location import locate


class TransformersBackend(Backend):
    def inspect(self, request: pb.LoadRequest) -> pb.ModelFacts:
        request.model = locate(request)
        from backends.transformers.loader import open_checkpoint

        return open_checkpoint(request).facts

    def load(self, request: pb.LoadRequest, on_progress: Callable[[], None]) -> LoadedModel:
        request.model = locate(request)
        on_progress()
        from backends.torch_device import forget_reclaimable
        from backends.transformers.loader import open_checkpoint

        on_progress()
        forget_reclaimable(request)
        return open_checkpoint(request).load(on_progress)
