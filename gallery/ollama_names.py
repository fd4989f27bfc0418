"""Ollama's model names: `[scheme://]host/namespace/model:tag`."""

import re
from dataclasses import dataclass

from gallery.errors import InvalidModel

DEFAULT_HOST, DEFAULT_NAMESPACE, DEFAULT_TAG = "registry.ollama.ai", "library", "latest"

_PART = r"\w[\w.-]{0,79}"
_NAME = re.compile(
    r"(?:(?:(?:(?P<scheme>https?)://)?(?P<host>\w[\w.:-]{0,349})/)?(?P<namespace>\w[\w-]{0,79})/)?"
    rf"(?P<model>{_PART})(?::(?P<tag>{_PART}))?",
    re.ASCII,
)
_DEFAULT_START = re.compile(rf"^(?:(?:https?://)?{re.escape(DEFAULT_HOST)}/)?(?:library/)?")


@dataclass(frozen=True)
class OllamaName:
    host: str
    namespace: str
    model: str
    tag: str
    scheme: str = ""

    def __str__(self) -> str:
        """The shortest form with a tag, as Ollama lists it."""
        parts = [self.host, self.namespace, self.model]
        if self.host.lower() == DEFAULT_HOST:
            del parts[: 2 if self.namespace.lower() == DEFAULT_NAMESPACE else 1]
        return f"{'/'.join(parts)}:{self.tag}"

    @property
    def short(self) -> str:
        return str(self).removesuffix(f":{DEFAULT_TAG}")

    @property
    def is_cloud(self) -> bool:
        return self.tag.lower().rpartition("-")[2] == "cloud"


def parse_name(text: str) -> OllamaName:
    if not (found := _NAME.fullmatch(text.removesuffix(":local"))):
        raise InvalidModel(
            f"{text[:200]!r} is an invalid model name. Write it as model, model:tag or "
            "owner/model:tag, each of up to 80 letters, digits and _ - . that start with neither "
            "- nor a dot."
        )
    return OllamaName(
        found["host"] or DEFAULT_HOST,
        found["namespace"] or DEFAULT_NAMESPACE,
        found["model"],
        found["tag"] or DEFAULT_TAG,
        found["scheme"] or "",
    )


def name_key(name: str) -> str:
    """One text for all spellings of a model's name, and for the name that its files have."""
    name = _DEFAULT_START.sub("", name.lower()).removeprefix("http://").removeprefix("https://")
    return name.removesuffix(":local").removesuffix(f":{DEFAULT_TAG}").replace("/", "__")
