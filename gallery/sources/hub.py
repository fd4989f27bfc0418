"""Fetching a checkpoint from the Hugging Face hub, or from the mirror that HF_ENDPOINT names.

The downloader of huggingface_hub is of no use here: it neither resumes after a restart nor
verifies checksums.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field, RootModel

from gallery.documents import Shape, parse_json
from gallery.errors import GalleryError
from gallery.progress import OnProgress, Progress
from gallery.transfer.download import RemoteFile, bytes_on_disk, download
from gallery.transfer.network import HttpClient, explaining_http_errors
from gallery.uris import hub_endpoint

# Only what the importer reads. No such name can lead out of a folder.
SETTINGS_FILE = re.compile(
    r"(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens)\.json"
    r"|tokenizer\.model|quantize_config\.json|\w[\w.+-]*\.safetensors\.index\.json"
    r"|(modules|sentence_bert_config|(pre)?processor_config|vocab|1_Pooling/config)\.json"
    r"|(vocab|merges)\.txt"
    r"|chat_template\.(jinja|json)|additional_chat_templates/[\w-]+\.jinja"
)
WEIGHTS_FILE = re.compile(r"(model|gptq_model-\dbit--?\d+g)(-\d+-of-\d+)?\.safetensors")
# AutoGPTQ lets the publisher choose another name.
NAMED_WEIGHTS_FILE = re.compile(r"\w[\w.+-]*\.safetensors")


class _Revision(BaseModel):
    sha: str = Field(pattern=r"^[0-9a-f]+$")


class _LargeFile(BaseModel):
    oid: str


class _TreeItem(BaseModel):
    type: str = "file"
    path: str
    oid: str
    size: int = 0
    lfs: _LargeFile | None = None


@dataclass(frozen=True)
class Snapshot:
    """The files of one commit that an import needs, by path."""

    commit: str
    settings: dict[str, RemoteFile]
    weights: dict[str, RemoteFile]

    @classmethod
    def of(cls, commit: str, files: dict[str, RemoteFile]) -> "Snapshot":
        settings = {path: file for path, file in files.items() if SETTINGS_FILE.fullmatch(path)}
        weights = {path: file for path, file in files.items() if WEIGHTS_FILE.fullmatch(path)}
        if not weights and "quantize_config.json" in settings:
            weights = {path: f for path, f in files.items() if NAMED_WEIGHTS_FILE.fullmatch(path)}
        return cls(commit, settings, weights)

    @property
    def is_checkpoint(self) -> bool:
        return bool(self.weights) and "config.json" in self.settings

    @property
    def files(self) -> dict[str, RemoteFile]:
        return self.settings | self.weights

    def missing_bytes(self, folder: Path) -> int:
        return sum(
            max(0, (remote.size or 0) - bytes_on_disk(folder / path))
            for path, remote in self.files.items()
        )

    def delete_strays(self, folder: Path) -> None:
        """An unfinished download of another commit may have left files that this one lacks."""
        for path in list(folder.rglob("*")):
            name = path.relative_to(folder).as_posix().removesuffix(".partial")
            if path.is_file() and name not in self.files:
                path.unlink()


@dataclass(frozen=True)
class Hub:
    network: HttpClient

    def files(self, repository: str, revision: str) -> tuple[str, dict[str, RemoteFile]]:
        """The commit that the revision is at, and its files by path."""
        api = f"{hub_endpoint()}/api/models/{repository}"
        commit = _parse(_Revision, self._get(f"{api}/revision/{quote(revision, safe='')}")).sha
        return commit, {
            item.path: RemoteFile(
                url=f"{hub_endpoint()}/{repository}/resolve/{commit}/{quote(item.path)}",
                size=item.size,
                digest=item.lfs.oid if item.lfs else item.oid,
                algorithm="sha256" if item.lfs else "git",
            )
            for item in self._list(f"{api}/tree/{commit}?recursive=true")
            if item.type == "file"
        }

    def snapshot(self, repository: str, revision: str) -> Snapshot:
        snapshot = Snapshot.of(*self.files(repository, revision))
        if not snapshot.is_checkpoint:
            raise GalleryError(
                f"{repository} has no config.json with safetensors weights beside it. "
                "Choose another repository."
            )
        return snapshot

    def fetch(
        self, snapshot: Snapshot, paths: list[str], folder: Path, on_progress: OnProgress
    ) -> None:
        """Download some of the files. Progress counts the whole snapshot, in its order."""
        total = sum(remote.size or 0 for remote in snapshot.files.values())
        before = 0

        def report(file_bytes: int) -> None:
            on_progress(Progress("downloading", before + file_bytes, total, "bytes"))

        for path, remote in snapshot.files.items():
            if path in paths:
                download(self.network, remote, folder / path, report)
            before += remote.size or 0

    def _list(self, url: str) -> Iterator[_TreeItem]:
        while True:
            page = self._get(url)
            yield from _parse(RootModel[list[_TreeItem]], page).root
            if "next" not in page.links:
                return
            # Only the cursor is taken: a mirror may link to the real hub, and the token must stay.
            cursor = httpx.URL(page.links["next"]["url"]).query
            url = str(httpx.URL(url).copy_with(query=cursor))

    def _get(self, url: str) -> httpx.Response:
        with explaining_http_errors(url), self.network.open(url) as response:
            response.read()
            return response


def _parse(shape: type[Shape], response: httpx.Response) -> Shape:
    return parse_json(shape, response.content, f"The answer of {response.url}")
