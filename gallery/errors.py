"""The errors that this package raises at its users."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GalleryError(Exception):
    """A model could not be found, fetched, imported or removed. The message says what to do."""


class UnknownEntry(GalleryError):
    """No gallery has that name."""


class MissingBackend(GalleryError):
    """The model is for an engine that is not here."""


class NotFound(GalleryError):
    """The host has nothing at that address."""


class InvalidModel(GalleryError):
    """A name, a Modelfile or a request to make a model is at fault."""


class NoGgufFile(InvalidModel):
    """An image holds other weights, or none."""


class CloudModel(GalleryError):
    """The model runs on another's servers, and has no weights to fetch."""


class UntrustedSource(GalleryError):
    """The trust policy does not allow this address or path."""


@contextmanager
def explaining_file_errors(folder: Path) -> Iterator[None]:
    """Turn a failed read or write into a GalleryError; `folder` is named if the OS names none."""
    try:
        yield
    except OSError as error:
        raise GalleryError(
            f"Cannot use {error.filename or folder}: {error.strerror or error}. "
            "Check the path, its permissions and the free space on its disk, then try again."
        ) from error
