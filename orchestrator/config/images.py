"""What the layers of an `ollama://` or `oci://` model add to the YAML that names it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gallery.install.plan import merge
from gallery.ollama.recipe import CHAT_TEMPLATE_KEYS, layers_of
from gallery.uris import is_image
from orchestrator.config.downloads import whole_record
from orchestrator.config.files import WatchedFiles
from orchestrator.config.parse import validate_config
from orchestrator.config.schema.model import ModelConfig

# They were written for the image's template, and go where that does not apply.
_WITH_ITS_TEMPLATE = ("template", "stopwords", "system_message", "messages")


def with_image_settings(
    config: ModelConfig, data: dict[str, Any], folder: Path, files: WatchedFiles
) -> tuple[ModelConfig, dict[tuple[str, ...], str]]:
    """The YAML wins, key by key. Also gives the layer of each key that the image has set."""
    uri = config.parameters.model
    if not (is_image(uri) and (record := whole_record(uri, folder, files))):
        return config, {}
    has_template = any(getattr(config.template, key) for key in CHAT_TEMPLATE_KEYS)
    left_out = ("backend", *(_WITH_ITS_TEMPLATE if has_template else ()))
    settings = {key: value for key, value in record.settings.items() if key not in left_out}
    own = layers_of(data)
    layers = {key: layer for key, layer in layers_of(settings).items() if key not in own}
    return validate_config(merge(settings, data) | {"name": config.name}), layers


def with_layers_written_out(
    data: Mapping[str, Any], keys: Iterable[tuple[str, ...]], folder: Path
) -> dict[str, Any]:
    """A YAML that sets the image's `keys` itself, so that they outlast a change of its template."""
    uri = (data.get("parameters") or {}).get("model") or ""
    if not (is_image(uri) and (record := whole_record(uri, folder, WatchedFiles()))):
        return dict(data)
    return merge({key[0]: record.settings[key[0]] for key in keys}, dict(data))
