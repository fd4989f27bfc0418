"""From the `template` keys, which hold text or name a file, to the text itself."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.files import UnreadableTemplate, WatchedFiles
from orchestrator.config.schema.values import stays_in_folder

TEMPLATE_KEYS = ("chat", "chat_message", "completion", "edit", "function", "jinja", "ollama")


@dataclass(frozen=True)
class TemplateTexts:
    """Each template's text, or "" if it is unset. `implicit` is `<model file>.tmpl`."""

    chat: str = ""
    chat_message: str = ""
    completion: str = ""
    edit: str = ""
    function: str = ""
    implicit: str = ""
    jinja: str = ""
    ollama: str = ""


def template_text(key: str, value: str | None, folder: Path, files: WatchedFiles) -> str:
    """Raises UnreadableTemplate for a value that is neither a template nor a file's name."""
    ending, markers = (".jinja", ("{{", "{%")) if key == "jinja" else (".tmpl", ("{{",))
    if not value or any(marker in value for marker in markers):
        return value or ""
    try:
        name = stays_in_folder(value.strip())
    except ValueError as error:
        raise UnreadableTemplate(f"template.{key} {error}.") from None
    names = [name + ending, name] if name.endswith(ending) else [name + ending]
    for name in names:
        if (text := files.template(folder / name)) is not None:
            return text
    raise UnreadableTemplate(
        f"template.{key} names the file {name!r}, which is not in {folder}. "
        "Put it there, or write the template itself, with {{ }}."
    )
