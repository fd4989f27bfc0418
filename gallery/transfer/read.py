"""Reading an index or a config, wherever it is."""

from collections.abc import Iterable

from gallery.errors import GalleryError, explaining_file_errors
from gallery.transfer.trust import TrustPolicy
from gallery.uris import local_path, url_of, without_password
from gallery.yaml_reader import MAX_FILE_MB, YamlDocument, YamlError, load_yaml

MAX_BYTES = MAX_FILE_MB * 1_000_000


def read_bytes(uri: str, trust: TrustPolicy, *, is_patient: bool = True) -> bytes:
    """A caller that has another source need not be patient with a busy host."""
    if path := local_path(uri):
        trust.check_file(uri)
        with explaining_file_errors(path), path.open("rb") as file:
            return _limited([file.read(MAX_BYTES + 1)], uri)

    # httpx is slow to import.
    from gallery.transfer.contents import stand_in
    from gallery.transfer.network import HttpClient, explaining_http_errors

    url = url_of(uri)
    with (
        explaining_http_errors(url),
        HttpClient(trust, is_patient=is_patient) as network,
        network.open(url) as response,
    ):
        content = _limited(response.iter_bytes(), uri)
    if other := stand_in(content):
        raise GalleryError(f"{without_password(uri)} {other}")
    return content


def parse_yaml(content: bytes | str, uri: str) -> YamlDocument:
    origin = without_password(uri)
    try:
        return load_yaml(content.decode() if isinstance(content, bytes) else content, origin)
    except UnicodeDecodeError:
        raise GalleryError(f"{origin} is not UTF-8. Save it as UTF-8.") from None
    except YamlError as error:
        raise GalleryError(str(error)) from error


def _limited(chunks: Iterable[bytes], uri: str) -> bytes:
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > MAX_BYTES:
            raise GalleryError(
                f"{without_password(uri)} is larger than {MAX_FILE_MB} MB, "
                "the limit for an index or a config. Check the address, or split the index."
            )
    return bytes(content)
