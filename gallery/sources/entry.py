"""The shapes of LocalAI's gallery documents."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from gallery.sources.plain_text import plain_text
from gallery.transfer.trust import OPERATOR, TrustPolicy

SUMMARY_LENGTH = 160
SUMMARISED_CHARS = 1200  # many descriptions open with badges

Texts = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Repository = Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")]


class GalleryDocument(BaseModel, frozen=True):
    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_absent(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class GalleryFile(
    GalleryDocument, frozen=True, extra="forbid"
):  # a misspelt `sha256` must not go unchecked
    filename: str
    uri: str
    sha256: str = ""

    @field_validator("sha256")
    @classmethod
    def _is_a_digest(cls, text: str) -> str:
        digest = text.strip().lower().removeprefix("sha256:")
        if not re.fullmatch("([0-9a-f]{64})?", digest):
            raise ValueError("a SHA-256 is 64 hexadecimal digits")
        return digest


class TemplateFile(GalleryDocument, frozen=True):
    name: str
    content: str = ""


class Variant(GalleryDocument, frozen=True):
    model: str


class HubImport(GalleryDocument, frozen=True, extra="forbid"):
    """A hub repository whose safetensors become the model's file."""

    repository: Repository
    revision: str = "main"
    type: str = "q8_0"
    output: str = ""  # <name>.gguf if empty
    size_bytes: int = 0  # of the output, with its projector


class ArtifactSource(GalleryDocument, frozen=True):
    type: str = Field("huggingface", pattern="^huggingface$")
    repo: Repository
    revision: str = "main"
    allow_patterns: Texts = []
    ignore_patterns: Texts = []


class Artifact(GalleryDocument, frozen=True):
    """A hub repository that is kept as a folder."""

    target: str = "model"
    source: ArtifactSource


class BaseConfig(GalleryDocument, frozen=True):
    """The document that an entry's `url` names."""

    name: str = ""
    description: str = ""
    license: str = ""
    config_file: dict[str, Any] = {}
    files: list[GalleryFile] = []
    prompt_templates: list[TemplateFile] = []


class Entry(BaseConfig, frozen=True, extra="allow"):
    """One item of an index. Its keys are LocalAI's, but for `podium_import`."""

    name: str = Field(min_length=1)
    url: str = ""
    overrides: dict[str, Any] = {}
    variants: list[Variant] = []
    urls: Texts = []
    tags: Texts = []
    icon: str = ""
    size: str = ""
    last_checked: str = ""
    podium_import: HubImport | None = None

    # Set by whoever found the entry, and never by its document.
    gallery: str = ""
    location: str = ""  # of the document, which relative references start from
    source: str = ""  # what to ask for to get this entry again
    served_as: str = ""  # if that has a slash, which the names of its files cannot
    variant: str = ""  # the build that stands in for it
    trust: TrustPolicy = OPERATOR

    @property
    def size_bytes(self) -> int:
        """About what the model takes on disk once it is installed, or 0 if that is unknown."""
        if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])(I?)B", self.size.upper()):
            unit = (1024 if found[3] else 1000) ** ("KMGT".index(found[2]) + 1)
            return round(float(found[1]) * int(unit))
        return self.podium_import.size_bytes if self.podium_import else 0

    @property
    def summary(self) -> str:
        """The description on one short line. textwrap would slow a large listing by a sixth."""
        text = plain_text(self.description[:SUMMARISED_CHARS])
        if len(text) <= SUMMARY_LENGTH:
            return text
        return text[: SUMMARY_LENGTH - 4].rsplit(" ", 1)[0] + " ..."
