"""Chooses the GGUF file of a repository that `owner/repo:QUANTISATION` means."""

import re
from pathlib import PurePosixPath

from gallery.errors import GalleryError
from gallery.sources.projector_choice import choose_projector
from gallery.uris import is_projector, shards_of, stem_of

USUAL_QUANTISATION = "Q4_K_M"

# Importance matrices and draft heads, which like projectors do not answer by themselves.
_COMPANION = re.compile(
    r"imatrix[^/]*$|(^|[-._/])(eagle-?3|dflash\d?|dspark)[-._/]|(^|/)(mtp[-._/]|drafts?/)",
    re.IGNORECASE,
)
# Within a name these mark a draft, or else a whole model that has such a head built in.
_DRAFT_WORDS = ("mtp", "draft")


def choose_gguf(repository: str, paths: list[str], quantisation: str | None) -> str:
    files = _first_parts(paths)
    if not files:
        has = "no GGUF file" if quantisation else "neither GGUF files nor safetensors weights"
        raise GalleryError(f"{repository} has {has}. Choose another repository.")
    if not (models := _models_among(files)):
        raise GalleryError(
            f"{repository} has only drafts, projectors or other files that go with a model: "
            f"{', '.join(files)}. Choose the model's own repository, or name a file as "
            f"hf://{repository}/FILE."
        )
    if len(models) == 1 and not quantisation:
        return models[0]
    wanted = quantisation or USUAL_QUANTISATION
    # Q4_K is not Q4_K_M, and F16 is not BF16.
    pattern = re.compile(rf"(^|[-._]){re.escape(wanted)}($|[-.])", re.IGNORECASE)
    matches = [path for path in models if pattern.search(stem_of(path))]
    if len(matches) != 1:
        message = (
            f"{repository} has {len(matches) or 'no'} files for {wanted}. Name one of these as "
            f"hf://{repository}/FILE: {', '.join(matches or models)}"
        )
        if passed := [p for p in files if p not in models and pattern.search(stem_of(p))]:
            message += f". These look like drafts or projectors: {', '.join(passed)}"
        raise GalleryError(message)
    return matches[0]


def projector_of(model: str, paths: list[str]) -> str | None:
    """Of a repository's files, the projector for its file `model`. A draft has none."""
    models = _models_among(_first_parts(paths))
    return choose_projector(model, models, paths) if model in models else None


def _first_parts(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(".gguf") and path == shards_of(path)[0]]


def _models_among(files: list[str]) -> list[str]:
    """A draft is named after its model, with one of `_DRAFT_WORDS` more."""
    files = [path for path in files if not (is_projector(path) or _COMPANION.search(path))]
    counts = {path: _count_draft_words(path) for path in files}
    fewest = min(counts.values(), default=0)
    return [path for path, count in counts.items() if count == fewest]


def _count_draft_words(path: str) -> int:
    words = re.split(r"[-._ ]", PurePosixPath(path).name.lower())
    return sum(word in _DRAFT_WORDS for word in words)
