"""Greedy loading: try each backend that might run a model until one does."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from backends.registry import BACKENDS, BackendEntry, find_backend, likeliest_first
from orchestrator.config.catalog import Model
from orchestrator.errors import BrokenConfig, LoadFailed, NoCapacity, PodiumError
from orchestrator.pool.worker.remote import DownloadNeeded

log = logging.getLogger("podium.pool")

T = TypeVar("T")

REMOTE_BACKEND = BackendEntry("worker", "", (), None, lambda _: True)


def backends_to_try(
    model: Model, last_backend: str | None, external: Sequence[BackendEntry] = ()
) -> list[BackendEntry]:
    if model.config.worker:
        return [REMOTE_BACKEND]
    if not (name := model.config.backend):
        entries = likeliest_first(model.location, external)
        return sorted(entries, key=lambda entry: entry.name != last_backend)
    if (entry := find_backend(name, external)) is None:
        names = ", ".join(entry.name for entry in (*BACKENDS, *external))
        raise BrokenConfig(
            f"{model.where('backend')}: {model.name!r} needs backend {name}, which is not here. "
            f"Attach it with --external-grpc-backends, use one of {names}, or remove the line to "
            "try each.",
            location=model.locate("backend"),
        )
    return [entry]


async def try_backends(
    name: str,
    file: str,
    backends: list[BackendEntry],
    attempt: Callable[[BackendEntry], Awaitable[T]],
) -> T:
    failures, keys = [], list[str]()
    for backend in backends:
        log.debug("%s: trying the %s backend", name, backend.name)
        try:
            return await attempt(backend)
        except NoCapacity:
            raise  # the backend is right, and another would need the memory too
        except DownloadNeeded:
            raise
        except PodiumError as error:
            log.debug("%s: the %s backend failed: %s", name, backend.name, error)
            # Advice to install gigabytes is no help for a file that is plainly another's.
            another = any(other.recognises(file) for other in backends if other is not backend)
            is_irrelevant = another and backend.missing_modules() and not backend.recognises(file)
            why = (
                "It is not installed, and not meant for this kind of model."
                if is_irrelevant
                else error
            )
            failures.append(f"- {backend.name}: {why}")
            keys += error.keys
    raise LoadFailed("\n".join([f"The model {name!r} could not be loaded.", *failures]), keys=keys)
