"""Every failure that a client can be told about. `api/http/errors.py` gives each its HTTP status.

PodiumError
├── InvalidRequest        the request cannot be honoured as it stands
│   ├── ContextOverflow
│   ├── TemplateRefused
│   ├── RequestTimeout
│   └── TooLarge
│       └── HeadersTooLarge
├── Unauthorized          no key, or a wrong one
│   └── AdminUnauthorized
├── Forbidden
│   ├── NotAdmin
│   └── ForeignHost
├── UnknownModel
├── UnknownRequest
├── ModelDisabled
├── RequestCancelled      by the operator
├── BrokenConfig          the model's YAML or template is at fault
├── LoadFailed            no backend could load the model
├── RetryLater            it may work after `retry_after` seconds
│   ├── QueueFull
│   ├── NoCapacity
│   ├── BackingOff
│   ├── TooManyConnections
│   └── ShuttingDown
└── WorkerFailed
    ├── WorkerDied        the service catches this, and goes on with another worker
    └── PoisonRequest
"""

from collections.abc import Sequence
from enum import Enum, auto

from orchestrator.location import FileLocation, escaped


class PodiumError(Exception):
    """Its message names the cause and the way out."""

    code = "server_error"

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        keys: Sequence[str] = (),
        location: FileLocation | None = None,
    ) -> None:
        self.message = escaped(message)
        super().__init__(self.message)
        self.param = param  # the request's field that is at fault
        self.keys = tuple(keys)  # the YAML keys to change, the likeliest first
        self.location = location


class InvalidRequest(PodiumError):
    code = "invalid_request"


class ContextOverflow(InvalidRequest):
    """Each dialect puts the two sizes into the words at which its clients shorten a prompt."""

    code = "context_length_exceeded"

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        keys: Sequence[str] = (),
        prompt_tokens: int = 0,
        context_size: int = 0,
        exact: bool = True,
    ) -> None:
        super().__init__(message, param=param, keys=keys)
        self.prompt_tokens = prompt_tokens
        self.context_size = context_size
        self.exact = exact  # if not, the prompt was too long to count, and has at least so many


class TemplateRefused(InvalidRequest):
    code = "template_refused"


class TooLarge(InvalidRequest):
    code = "request_too_large"


class HeadersTooLarge(TooLarge):
    code = "headers_too_large"


class RequestTimeout(InvalidRequest):
    code = "request_timeout"


class Unauthorized(PodiumError):
    code = "invalid_api_key"


class AdminUnauthorized(Unauthorized):
    """No known key was sent to a route that needs an admin key."""


class Forbidden(PodiumError):
    code = "forbidden"


class NotAdmin(Forbidden):
    code = "admin_key_needed"


class ForeignHost(Forbidden):
    code = "foreign_host"


class UnknownModel(PodiumError):
    code = "model_not_found"


class UnknownRequest(PodiumError):
    code = "request_not_found"


class ModelDisabled(PodiumError):
    code = "model_disabled"


class RequestCancelled(PodiumError):
    code = "request_cancelled"


class BrokenConfig(PodiumError):
    code = "broken_config"


class LoadFailed(PodiumError):
    code = "model_load_failed"


class WorkerFailed(PodiumError):
    code = "worker_failed"


class ExitCause(Enum):
    EXITED = auto()  # with a status
    CRASHED = auto()  # by a signal other than SIGKILL
    KILLED = auto()  # by a SIGKILL from outside Podium
    STOPPED = auto()  # by Podium
    UNKNOWN = auto()  # as when its machine cannot be reached


class WorkerDied(WorkerFailed):
    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        keys: Sequence[str] = (),
        cause: ExitCause = ExitCause.UNKNOWN,
    ) -> None:
        super().__init__(message, param=param, keys=keys)
        self.cause = cause


class PoisonRequest(WorkerFailed):
    pass


class RetryLater(PodiumError):
    def __init__(
        self, message: str, *, retry_after: int | None = None, keys: Sequence[str] = ()
    ) -> None:
        """With no `retry_after`, waiting alone will not help."""
        super().__init__(message, keys=keys)
        self.retry_after = retry_after


class QueueFull(RetryLater):
    code = "queue_full"


class NoCapacity(RetryLater):
    code = "no_room"


class BackingOff(RetryLater):
    code = "model_keeps_crashing"


class TooManyConnections(RetryLater):
    code = "too_many_connections"


class ShuttingDown(RetryLater):
    code = "shutting_down"
