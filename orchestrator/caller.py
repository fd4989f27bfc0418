"""Who the work in hand is for. It follows a request into every task that the request starts."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count

_serials = count(1)


@dataclass(frozen=True)
class Caller:
    request_id: str = ""  # a client may choose it, so two requests can have the same
    key_name: str = ""  # empty without a key
    serial: int = field(default_factory=lambda: next(_serials))  # no two requests have the same


caller_variable: ContextVar[Caller] = ContextVar("caller")


def current_caller() -> Caller:
    """Work that no client asked for, such as a load at the start, is a request of its own."""
    return caller_variable.get(None) or Caller()
