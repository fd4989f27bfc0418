"""The failures that a backend may raise. Each message names the cause and the way out."""

from collections.abc import Sequence

import grpc

from backends.protocol import worker_pb2 as pb


class WorkerError(Exception):
    status = grpc.StatusCode.INTERNAL

    def __init__(self, *args: object, keys: Sequence[str] = ()) -> None:
        """`keys` are the dotted YAML keys to change, the likeliest first."""
        super().__init__(*args)
        self.keys = keys

    @property
    def details(self) -> pb.ErrorDetails:
        return pb.ErrorDetails(config_keys=self.keys)


class BadRequest(WorkerError):
    status = grpc.StatusCode.INVALID_ARGUMENT


class InputTooLong(BadRequest):
    def __init__(self, message: str, *, input_tokens: int = 0, context_size: int) -> None:
        super().__init__(message, keys=["context_size"])
        self._sizes = pb.ContextOverflow(input_tokens=input_tokens, context_size=context_size)

    @property
    def details(self) -> pb.ErrorDetails:
        return pb.ErrorDetails(config_keys=self.keys, context_overflow=self._sizes)


class BadMedia(BadRequest):
    def __init__(self, media: pb.Media, message: str, *, keys: Sequence[str] = ()) -> None:
        noun = "sound" if media.kind == pb.MEDIA_KIND_AUDIO else "picture"
        place = f"in {media.part}" if media.part else "in the prompt"
        super().__init__(f"The {noun} {place} cannot be used. {message}", keys=keys)
        self._part = media.part

    @property
    def details(self) -> pb.ErrorDetails:
        return pb.ErrorDetails(config_keys=self.keys, media_part=self._part)


class MissingFile(WorkerError):
    status = grpc.StatusCode.NOT_FOUND


class CannotLoad(WorkerError):
    status = grpc.StatusCode.FAILED_PRECONDITION


class NotLoaded(WorkerError):
    status = grpc.StatusCode.FAILED_PRECONDITION


class OutOfMemory(WorkerError):
    status = grpc.StatusCode.RESOURCE_EXHAUSTED


class FatalError(Exception):
    """The engine cannot be trusted any more. The worker exits, and the controller replaces it."""


class Unsupported(WorkerError):
    status = grpc.StatusCode.UNIMPLEMENTED
