"""Reads an image's manifest from its registry: Ollama's, or another that speaks OCI's protocol."""

import hashlib
import os
import re
from dataclasses import dataclass, replace
from ipaddress import ip_address

import httpx

from gallery.documents import parse_json
from gallery.errors import CloudModel, GalleryError, InvalidModel, NotFound, UntrustedSource
from gallery.ollama.manifest import MAX_TEXT_BYTES, Layer, Manifest
from gallery.ollama_names import DEFAULT_HOST, OllamaName, parse_name
from gallery.transfer.network import HttpClient, explaining_http_errors, look_up
from gallery.transfer.trust import TrustPolicy, require_public

MIRROR_VARIABLE = "PODIUM_OLLAMA_REGISTRY"

_ACCEPT = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "docker.distribution.manifest.v2",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "oci.image.index.v1",
    )
)
_OCI_NAME = re.compile(
    r"(?:(?P<host>localhost|\w[\w-]*[.:][\w.:-]+)/)?(?P<path>\w[\w.-]*(?:/\w[\w.-]*)*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class RemoteImage:
    uri: str  # the same for each way of writing it
    name: str  # that it is served under
    url: str  # of its repository
    reference: str  # a tag, or a digest
    trust: TrustPolicy
    ollama_name: OllamaName | None = None

    def blob_url(self, layer: Layer) -> str:
        return f"{self.url}/blobs/sha256:{layer.sha256}"

    def manifest(self) -> Manifest:
        manifest = self._manifest(self.reference)
        # Weights are the same on every platform.
        return self._manifest(manifest.manifests[0].digest) if manifest.manifests else manifest

    def read_blob(self, layer: Layer) -> bytes:
        return self._read(self.blob_url(layer), layer.sha256)

    def _manifest(self, reference: str) -> Manifest:
        url = f"{self.url}/manifests/{reference}"
        try:
            content = self._read(url, reference.partition("sha256:")[2])
        except NotFound as error:
            raise NotFound(
                f"The model {self.name} was not found at {url}. Check the name and the tag."
            ) from error
        return parse_json(Manifest, content, url)

    def _read(self, url: str, sha256: str) -> bytes:
        content = bytearray()
        with (
            explaining_http_errors(url),
            HttpClient(self.trust) as network,
            network.open(url, {"Accept": _ACCEPT}) as response,
        ):
            hops = (*response.history, response)
            if not sha256 and any(hop.url.scheme == "http" for hop in hops) and "https:" in url:
                raise UntrustedSource(f"{url} was redirected to plain HTTP, and was refused.")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_TEXT_BYTES:
                    raise GalleryError(f"{url} has more than {MAX_TEXT_BYTES:,} bytes. Check it.")
        if sha256 and hashlib.sha256(content).hexdigest() != sha256:
            raise GalleryError(f"{url} does not match its checksum, and was discarded. Try again.")
        return bytes(content)


def remote_image(uri: str, trust: TrustPolicy, *, insecure: bool = False) -> RemoteImage:
    """Of an `ollama://` or `oci://` URI. `insecure` asks for plain HTTP from a private host."""
    scheme, _, text = uri.partition("://")
    if scheme.lower() == "oci":
        return _oci_image(text, trust)
    name = parse_name(text)
    if name.is_cloud:
        raise CloudModel(f"{name} runs in Ollama's cloud. Choose a tag that has weights.")
    if name.host.lower() == DEFAULT_HOST:
        origin = os.environ.get(MIRROR_VARIABLE, "").rstrip("/") or f"https://{DEFAULT_HOST}"
        if os.environ.get(MIRROR_VARIABLE):
            trust = replace(trust, hosts=(*trust.hosts, origin.partition("://")[2].split("/")[0]))
    elif name.scheme == "https":
        origin = f"https://{name.host}"
    else:
        origin = _origin(name.host, insecure=insecure or name.scheme == "http")
    url = f"{origin}/v2/{name.namespace}/{name.model}"
    return RemoteImage(f"ollama://{name.short}", name.short, url, name.tag, trust, name)


def _oci_image(text: str, trust: TrustPolicy) -> RemoteImage:
    if not (found := _OCI_NAME.fullmatch(text)):
        raise InvalidModel(f"oci://{text[:200]} is no image's name. Write oci://host/path:tag.")
    host, path, tag = found["host"], found["path"], found["tag"] or "latest"
    name = f"{path.rpartition('/')[2]}:{tag}".removesuffix(":latest")
    if host in (None, "docker.io"):
        host, path = "registry-1.docker.io", path if "/" in path else f"library/{path}"
    url = f"{_origin(host, insecure=False)}/v2/{path}"
    return RemoteImage(f"oci://{text}", name, url, found["digest"] or tag, trust)


def _origin(host: str, *, insecure: bool) -> str:
    """As in Docker, a registry on this machine needs no certificate. A public one always does."""
    with explaining_http_errors(f"https://{host}"):
        name = httpx.URL(f"https://{host}").host
        is_plain = _is_loopback(name) or (insecure and not any(map(_is_public, look_up(name))))
    return f"{'http' if is_plain else 'https'}://{host}"


def _is_loopback(name: str) -> bool:
    try:
        return ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _is_public(address: str) -> bool:
    try:
        require_public(address, address)
    except UntrustedSource:
        return False
    return True
