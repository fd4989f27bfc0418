"""Finding a checkpoint's chat templates."""

from pathlib import Path

from gallery.documents import read_json
from gallery.errors import GalleryError
from gallery.importer.tokenizer.files import TokenizerConfig


def read_chat_templates(folder: Path, settings: TokenizerConfig) -> dict[str, str]:
    """Templates by name. As in transformers, files replace what tokenizer_config.json holds."""
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (default := folder / "chat_template.jinja").exists():
        files["default"] = default
    if files:
        return {name: _read(path) for name, path in files.items()}
    # A processor's template, which knows pictures, was once saved in a file of this shape.
    processor = read_json(TokenizerConfig, folder / "chat_template.json")
    settings = processor if processor.chat_template else settings
    if isinstance(settings.chat_template, str):
        return {"default": settings.chat_template}
    return {named.name: named.template for named in settings.chat_template or []}


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except UnicodeDecodeError as error:
        raise GalleryError(f"{path} is not UTF-8. Save it as UTF-8.") from error
