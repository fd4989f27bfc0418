"""The one reader of model URIs, for installs and for a model's own YAML."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

from gallery.errors import GalleryError

HUB = "https://huggingface.co"

_SCHEME = re.compile(r"(https?|hf|huggingface|file|oci|ocifile|ollama)://|github:|hf\.co/", re.I)
_REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
_HUB_SCHEME = r"(?i:hf://|huggingface://|hf\.co/)"
_QUANTISATION = r"(?::(?P<quantisation>[\w.-]+))?"
_REVISION = r"(?:@(?P<revision>[^/]+))?"
_HUB_FORMS = (
    re.compile(rf"{_HUB_SCHEME}{_REPOSITORY}{_QUANTISATION}{_REVISION}/?"),
    re.compile(
        rf"{_HUB_SCHEME}{_REPOSITORY}{_REVISION}/(?P<path>[^@]*)(?:@(?P<last_revision>.+))?"
    ),
    re.compile(
        rf"https://(?:huggingface|hf)\.co/{_REPOSITORY}"
        r"(?:/(?:resolve|blob)/(?P<revision>[^/]+)/(?P<path>[^?#]+))?/?(?:[?#].*)?"
    ),
)
_BARE_REPOSITORY = re.compile(f"{_REPOSITORY}{_QUANTISATION}{_REVISION}")
_GITHUB = re.compile(r"github:(?://)?([\w.-]+/[\w.-]+)/([^@]+)(?:@(.+))?")
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
MAX_SHARDS = 999
_PROJECTOR = re.compile(r"mmproj|(?<![a-z0-9])(mm[-_.]proj|projector(?![a-z]))", re.IGNORECASE)


@dataclass(frozen=True)
class HubPath:
    repository: str
    revision: str = "main"
    path: str = ""  # empty for the repository as a whole
    quantisation: str = ""  # which of its GGUF files is meant, as in `owner/repo:Q4_K_M`

    @property
    def uri(self) -> str:
        return f"hf://{self.repository}@{quote(self.revision, safe='')}/{quote(self.path)}"

    def reference(self, *, as_folder: bool = False) -> str:
        """One text for all the ways of writing a repository. With a `/` it means its folder."""
        tag = f":{self.quantisation.upper()}" if self.quantisation else ""
        slash = "/" if as_folder and not tag else ""
        return f"{self.repository}{tag}@{quote(self.revision, safe='')}{slash}"


def hub_endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")


def is_uri(text: str) -> bool:
    return bool(_SCHEME.match(text))


def is_image(uri: str) -> bool:
    """Whether it names a manifest of layers in a registry."""
    return uri.lower().startswith(("ollama://", "oci://"))


def hub_path(uri: str) -> HubPath | None:
    found = next(filter(None, (form.fullmatch(uri) for form in _HUB_FORMS)), None)
    if found is None:
        return None
    parts = found.groupdict("")
    revision = unquote(parts["revision"] or parts.get("last_revision") or "main")
    path = unquote(parts.get("path", ""))
    # The token must not be lent to the hub's other routes.
    if ".." in (revision, *path.split("/")):
        raise GalleryError(f"{uri} leads out of its repository. Take the .. out of it.")
    return HubPath(parts["repository"], revision, path, parts.get("quantisation", ""))


def hub_repository(text: str) -> HubPath | None:
    """The repository that a URI or a bare `owner/repo:QUANTISATION@revision` names as a whole."""
    is_bare = not is_uri(text) and _BARE_REPOSITORY.fullmatch(text)
    hub = hub_path(f"hf://{text}" if is_bare else text)
    return hub if hub and not hub.path else None


def is_config(reference: str) -> bool:
    """Whether it names a model's YAML or a base document, and not weights."""
    return filename_of(reference).lower().endswith((".yaml", ".yml"))


def github_path(uri: str) -> str | None:
    return found[2] if (found := _GITHUB.fullmatch(uri)) else None


def local_path(uri: str) -> Path | None:
    if uri.lower().startswith("file://"):
        return Path(unquote(uri[len("file://") :]))
    return None if is_uri(uri) or "://" in uri else Path(uri)


def url_of(uri: str) -> str:
    """The HTTP address of what is not a local file."""
    if (hub := hub_path(uri)) and hub.path:
        revision = quote(hub.revision, safe="")
        return f"{hub_endpoint()}/{hub.repository}/resolve/{revision}/{quote(hub.path)}"
    if found := _GITHUB.fullmatch(uri):
        return f"https://raw.githubusercontent.com/{found[1]}/{found[3] or 'main'}/{found[2]}"
    if uri.startswith(f"{HUB}/"):
        return hub_endpoint() + uri.removeprefix(HUB)
    if uri.lower().startswith(("http://", "https://")):
        return uri
    raise GalleryError(
        f"Podium cannot fetch {without_password(uri)}. Name a file with http(s)://, file://, "
        "hf://owner/repo/file or github:owner/repo/file. Other schemes are not supported."
    )


def filename_of(uri: str) -> str:
    """The default file name of a download."""
    if hub := hub_path(uri):
        return hub.path.rpartition("/")[2]
    if path := local_path(uri):
        return path.name
    return unquote(github_path(uri) or re.split("[?#]", uri)[0]).rpartition("/")[2]


def local_name(written: str) -> str:
    """The path in the models folder for a YAML key that holds a path, or a URI to fetch."""
    if not is_uri(written):
        return written
    if is_image(written):  # with its tag, it is the name of no folder
        name = written.partition("://")[2]
        return name if ":" in name.rpartition("/")[2] else f"{name}:latest"
    repository = hub_repository(written)
    return repository.reference() if repository else filename_of(written)


def is_projector(path: str) -> bool:
    """By its name, as in `mmproj-F16.gguf`, `m.mmproj-Q8_0.gguf` or `m-projector.gguf`."""
    return bool(_PROJECTOR.search(path))


def projector_name(uri: str) -> str:
    """The path in the models folder for a projector's URI. Most end in the same few names."""
    if hub := hub_path(uri):
        return f"{hub.repository}/{hub.path}"
    address = without_password(uri).encode(errors="replace")
    return f"mmproj/{hashlib.sha256(address).hexdigest()[:12]}/{filename_of(uri)}"


def legacy_name(uri: str) -> str:
    """The name that earlier releases gave a YAML's download, which an `@` or a `#` could cut."""
    last_step = re.split(r"[?#]", uri)[0].rpartition("/")[2]
    return unquote(last_step.partition("@")[0]).rpartition("/")[2]


def possible_names(written: str) -> list[str]:
    """Each path that a YAML's value can stand for, even if the value is not valid."""
    with suppress(GalleryError):
        if is_uri(written):
            names = [local_name(written), legacy_name(written)]
            return [*names, projector_name(written)] if is_projector(written) else names
    return [written]


def relative_to(document: str, reference: str) -> str:
    """Resolves a relative reference against the URI of the document that holds it."""
    if is_uri(reference) or "://" in reference:
        return reference
    if path := local_path(document):
        return str(path.absolute().parent / reference)
    return urljoin(url_of(document), reference)


def without_password(uri: str) -> str:
    return re.sub(r"(?<=://)[^/@]*@", "", uri, count=1)


def projector_beside(model: Path) -> Path:
    """Where an import puts the projector of the model that it writes."""
    return model.with_name(f"mmproj-{model.name}")


def shards_of(filename: str) -> list[str]:
    """The parts of the split GGUF that this file belongs to, in order; else the file itself."""
    if not (found := _SHARD.search(filename)) or not 0 < int(found[2]) <= MAX_SHARDS:
        return [filename]
    return [_SHARD.sub(f"-{n:05}-of-{found[2]}", filename) for n in range(1, int(found[2]) + 1)]


def stem_of(filename: str) -> str:
    return Path(_SHARD.sub("", filename)).stem
