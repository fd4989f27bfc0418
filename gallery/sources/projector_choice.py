"""Chooses the projector that goes with a model, among the files of its repository."""

import re
from pathlib import PurePosixPath

from gallery.uris import is_projector, shards_of

# F16 loses nothing that matters, is half the size of F32, and every device computes in it.
_PRECISIONS = ("f16", "bf16", "", "q8_0", "f32")
_NUMBER_FORMAT = re.compile(
    r"(?<![a-z0-9])(bf16|fp?(?:16|32)|[it]?q\d(?:_[a-z0-9]{1,3}\b|_[k01])*)"
)
_SAY_NOTHING = {"", "gguf", "mm", "mmproj", "model", "proj", "projector"}


def choose_projector(model: str, models: list[str], paths: list[str]) -> str | None:
    """One whose path fits another of the repository's `models` better is that one's."""

    def likeness(projector: str, other: str) -> int:
        return len(model_words(projector) & model_words(other))

    def rank(projector: str) -> tuple[object, ...]:
        is_beside = PurePosixPath(projector).parent == PurePosixPath(model).parent
        others_words = model_words(projector) - model_words(model)
        only_hears = "audio" in others_words
        return (
            -likeness(projector, model),
            not is_beside,
            only_hears,
            _precision_rank(projector),
            len(others_words),
            projector,
        )

    fitting = [
        path
        for path in paths
        if is_projector(path) and path.lower().endswith(".gguf") and path == shards_of(path)[0]
        if all(likeness(path, other) <= likeness(path, model) for other in models)
    ]
    return min(fitting, key=rank, default=None)


def model_words(path: str) -> set[str]:
    """The words of a path that say which model it belongs to. `mmproj-F16.gguf` has none."""
    return set(re.split(r"[-._/ ]", _NUMBER_FORMAT.sub("", path.lower()))) - _SAY_NOTHING


def _precision_rank(path: str) -> int:
    found = _NUMBER_FORMAT.findall(PurePosixPath(path).name.lower())
    precision = found[-1].replace("fp", "f") if found else ""
    return _PRECISIONS.index(precision) if precision in _PRECISIONS else len(_PRECISIONS)
