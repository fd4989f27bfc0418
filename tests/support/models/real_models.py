"""Real models for tests, downloaded once and then kept."""

import functools
from pathlib import Path

from gallery.install.installer import install
from gallery.sources.index import find_entry
from gallery.uris import hub_endpoint, projector_beside

TEST_MODELS = Path(__file__).parents[3] / ".cache" / "test-models"


@functools.cache
def smollm2_135m() -> Path:
    """The Q8_0 GGUF. Installs lock each other out, so parallel test processes may all ask."""
    return install(find_entry("smollm2-135m"), TEST_MODELS, lambda _: None).with_suffix(".gguf")


@functools.cache
def smolvlm_256m() -> tuple[Path, Path]:
    """The Q8_0 GGUF and its F16 projector."""
    model = install(find_entry("smolvlm-256m"), TEST_MODELS, lambda _: None).with_suffix(".gguf")
    return model, projector_beside(model)


def smollm2_135m_checkpoint() -> Path:
    return checkpoint_of("smollm2-135m")


@functools.cache
def checkpoint_of(name: str) -> Path:
    """The publisher's safetensors folder, in the ordinary hub cache."""
    from huggingface_hub import snapshot_download

    repository = find_entry(name).podium_import.repository
    patterns = ["*.json", "model.safetensors"]
    # The library keeps the endpoint of its first import, which may have been a test's mock.
    options = {"endpoint": hub_endpoint(), "ignore_patterns": ["*/*"]}
    return Path(snapshot_download(repository, allow_patterns=patterns, **options))
