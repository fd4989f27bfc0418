"""The failures that a backend may raise. Each message names the cause and the way out."""

from collections.abc import Sequence

import grpc


class WorkerError(Exception):
    status = grpc.StatusCode.INTERNAL

    def __init__(self, *args: object, keys: Sequence[str] = ()) -> None:
        """`keys` are the dotted YAML keys to change, the likeliest first."""
        super().__init__(*args)
        self.keys = keys


class BadRequest(WorkerError):
    status = grpc.StatusCode.INVALID_ARGUMENT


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
