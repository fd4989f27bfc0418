"""An image's manifest, and the recipe that its layers give."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, RootModel

from gallery.documents import parse_json
from gallery.errors import CloudModel, GalleryError, NoGgufFile
from gallery.ollama.recipe import Recipe
from gallery.sources.entry import GalleryDocument
from gallery.store.layout import blob_name
from gallery.uris import is_projector

MAX_TEXT_BYTES = 1_000_000  # of a manifest, and of a layer that holds no weights
MAX_LAYERS = 4096

_OLLAMA_TYPE = "application/vnd.ollama.image."
_DOCKER_KINDS = {
    "application/vnd.docker.ai.gguf.v3": "model",
    "application/vnd.docker.ai.mmproj": "projector",
}
_FILE_NAME = "org.opencontainers.image.title"


class Layer(GalleryDocument, frozen=True):
    media_type: str = Field("", alias="mediaType")
    digest: str = Field(pattern=r"^sha256[:-][0-9a-fA-F]{64}$")
    size: int = Field(0, ge=0)
    annotations: dict[str, str] = {}

    @property
    def sha256(self) -> str:
        return self.digest[-64:].lower()

    @property
    def kind(self) -> str:
        """Ollama's word for it, also in another maker's image. `archive` is a container's layer."""
        if self.media_type.startswith(_OLLAMA_TYPE):
            kind = self.media_type.removeprefix(_OLLAMA_TYPE)
            return "template" if kind == "prompt" else kind
        if (name := self.annotations.get(_FILE_NAME, "")).lower().endswith(".gguf"):
            return "projector" if is_projector(name) else "model"
        is_archive = self.media_type.endswith((".tar", ".tar+gzip", ".tar.gzip"))
        return _DOCKER_KINDS.get(self.media_type, "archive" if is_archive else "")


class _ImageConfig(GalleryDocument, frozen=True):
    renderer: str = ""
    parser: str = ""
    requires: str = ""
    remote_host: str = ""


class _LayerMessage(GalleryDocument, frozen=True):
    role: str
    content: str = ""


class Manifest(GalleryDocument, frozen=True):
    config: Layer | None = None
    layers: Annotated[list[Layer], Field(max_length=MAX_LAYERS)] = []
    manifests: list[Layer] = []  # in an index, which has one for each platform

    def of_kind(self, kind: str) -> list[Layer]:
        return [layer for layer in self.layers if layer.kind == kind]

    def gguf_layers(self) -> list[Layer]:
        """Those that are used. Of repeated ones, Ollama takes the last, but the first projector."""
        models, projectors, drafts = map(self.of_kind, ("model", "projector", "draft"))
        return [*models[-1:], *projectors[:1], *self.of_kind("adapter"), *drafts[-1:]]

    def recipe(self, read_blob: Callable[[Layer], bytes]) -> Recipe:
        """Reads the layers that hold text. Raises GalleryError for what is no GGUF model."""

        def read(layer: Layer) -> bytes:
            if layer.size > MAX_TEXT_BYTES:
                raise GalleryError(
                    f"Its {layer.kind or 'config'} layer has {layer.size:,} bytes, and the limit "
                    f"is {MAX_TEXT_BYTES:,}. Make the model again with a shorter one."
                )
            return read_blob(layer)

        def texts(kind: str) -> list[str]:
            return [read(layer).decode(errors="replace") for layer in self.of_kind(kind)]

        def files(kind: str) -> list[str]:
            return [blob_name(layer.sha256) for layer in self.gguf_layers() if layer.kind == kind]

        config = parse_json(_ImageConfig, read(self.config) if self.config else b"{}", "Its config")
        self._require_weights(config)
        parameters: dict[str, Any] = {}
        for layer in self.of_kind("params"):
            shape = RootModel[dict[str, Any] | None]
            parameters |= parse_json(shape, read(layer), "Its params layer").root or {}
        messages: list[_LayerMessage] = []
        for layer in self.of_kind("messages")[-1:]:
            listed = RootModel[list[_LayerMessage] | None]
            messages = parse_json(listed, read(layer), "Its messages layer").root or []
        return Recipe(
            weights=files("model")[0],
            projector="".join(files("projector")),
            adapters=files("adapter"),
            draft="".join(files("draft")),
            template="".join(texts("template")[-1:]),
            renderer=config.renderer,
            parser=config.parser,
            requires=config.requires,
            system="".join(texts("system")[-1:]),
            messages=[message.model_dump() for message in messages],
            licenses=texts("license"),
            parameters=parameters,
        )

    def _require_weights(self, config: _ImageConfig) -> None:
        if config.remote_host:
            raise CloudModel(
                "It is a stub for a model in Ollama's cloud, and has no weights. Choose a tag "
                "that runs on your own machine."
            )
        if not self.of_kind("model"):
            is_mlx = bool(self.of_kind("tensor"))
            what = "safetensors for Ollama's MLX engine" if is_mlx else "no model layer"
            raise NoGgufFile(f"It has {what}, and Podium needs a GGUF file. Choose another tag.")
