"""The installs that are running or have stopped, as their hidden files show them."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from gallery.errors import GalleryError, NotFound, explaining_file_errors
from gallery.store.layout import flat_name
from gallery.store.workspace import FILES, REQUEST, cancel_holder, is_locked, locked_workspace
from gallery.transfer.read import parse_yaml
from gallery.transfer.trust import PUBLIC, TrustPolicy
from gallery.uris import without_password
from gallery.yaml_reader import dump_yaml

INSTALL_PREFIX, DOWNLOAD_PREFIX = ".install-", ".download-"
QUEUE = ".jobs"  # the requests that a server has accepted and not ended, by their jobs' ids


class SavedRequest(BaseModel):
    """What was asked for, and how far its author was trusted. It holds no password."""

    reference: str
    is_config: bool = False
    name: str = ""
    variant: str = ""
    update: bool = False
    overrides_yaml: str = "{}"  # JSON would forget which values were quoted
    files: list[dict[str, Any]] = []
    trust: TrustPolicy = PUBLIC

    @classmethod
    def of(cls, overrides: dict[str, Any], **fields: Any) -> "SavedRequest":
        text = dump_yaml(_without_passwords(overrides))
        return cls(overrides_yaml=text, **_without_passwords(fields))

    @property
    def overrides(self) -> dict[str, Any]:
        return dict(parse_yaml(self.overrides_yaml, REQUEST).data or {})

    @property
    def likely_name(self) -> str:
        """The model's, as far as it can be told without resolving the reference."""
        return flat_name(self.name or re.sub(r"^[^/]*@", "", self.reference))

    def is_like(self, other: "SavedRequest") -> bool:
        """One of the two may name its gallery, or an image's usual tag."""
        references = (one.reference.lower().removesuffix(":latest") for one in (self, other))
        short, long = sorted(references, key=len)
        names_agree = self.name == other.name or self.likely_name == other.likely_name
        return (short == long or long.endswith(f"@{short}")) and names_agree


@dataclass(frozen=True)
class UnfinishedInstall:
    name: str
    path: Path  # its workspace, or its file in the queue if it has none
    size_bytes: int
    is_running: bool
    request: SavedRequest | None  # an earlier release saved none

    def is_called(self, text: str) -> bool:
        """By its name, or by what was asked for."""
        asked = self.request.reference if self.request else self.name
        known = (self.name.lower(), self.path.name.lower(), asked.lower())
        return without_password(text).lower() in known or flat_name(text).lower() in known

    @property
    def is_for_yaml(self) -> bool:
        """Whether it fetches what a model's own YAML names, and so resumes at that model's use."""
        return self.path.name.startswith(DOWNLOAD_PREFIX)

    def is_for(self, request: SavedRequest) -> bool:
        return self.request.is_like(request) if self.request else self.name == request.likely_name

    def to_resume(self) -> SavedRequest:
        if self.is_for_yaml:
            raise GalleryError(
                f"{self.name} is named in a model's YAML. It resumes when that model is next used."
            )
        return self.request or SavedRequest(reference=self.name.replace("__", "/"))


def save_request(request: SavedRequest, workspace: Path) -> None:
    """`workspace` is what `locked_workspace` gave."""
    workspace.with_name(REQUEST).write_text(request.model_dump_json(), encoding="utf-8")


def save_queued(job_id: str, request: SavedRequest, folder: Path) -> None:
    with suppress(OSError):  # the install will say what is wrong with the folder
        (folder / QUEUE).mkdir(parents=True, exist_ok=True)
        (folder / QUEUE / job_id).write_text(request.model_dump_json(), encoding="utf-8")


def read_queued(folder: Path) -> dict[str, SavedRequest]:
    saved = {path.name: _read_request(path) for path in sorted(folder.glob(f"{QUEUE}/*"))}
    return {job_id: request for job_id, request in saved.items() if request}


def delete_queued(job_id: str, folder: Path) -> None:
    with suppress(OSError):
        (folder / QUEUE / job_id).unlink()
        (folder / QUEUE).rmdir()  # if it was the last


def forget_queued(request: SavedRequest, folder: Path) -> None:
    for job_id, queued in read_queued(folder).items():
        if queued.is_like(request):
            delete_queued(job_id, folder)


def list_unfinished(folder: Path) -> list[UnfinishedInstall]:
    roots = [*folder.glob(f"{INSTALL_PREFIX}*"), *folder.glob(f"{DOWNLOAD_PREFIX}*")]
    found = [_read(root) for root in sorted(roots) if root.is_dir() and not root.is_symlink()]
    for job_id, request in read_queued(folder).items():
        if not any(one.is_for(request) for one in found):
            path = folder / QUEUE / job_id
            found.append(UnfinishedInstall(request.likely_name, path, 0, False, request))
    return found


def find_unfinished(name: str, folder: Path) -> UnfinishedInstall:
    for unfinished in list_unfinished(folder):
        if unfinished.is_called(name):
            return unfinished
    raise NotFound(
        f"No install of {without_password(name)[:200]!r} is unfinished. "
        "`podium models list` shows those that are."
    )


def discard(unfinished: UnfinishedInstall) -> None:
    """Deletes its work in progress, and nothing of an earlier install of that name."""
    path = unfinished.path
    if path.parent.name == QUEUE and not path.is_dir():
        delete_queued(path.name, path.parent.parent)
        return
    with (
        explaining_file_errors(path),
        locked_workspace(path, lambda _: stop_or_refuse(path, unfinished.name)),
    ):
        for job_id, queued in read_queued(path.parent).items():
            if unfinished.is_for(queued):
                delete_queued(job_id, path.parent)


def stop_or_refuse(root: Path, name: str) -> None:
    """For one who finds the workspace locked, and wants it deleted."""
    if not cancel_holder(root) and is_locked(root):
        raise GalleryError(
            f"{name} is being installed by another process. Stop it there, or let it end."
        )


def _read_request(path: Path) -> SavedRequest | None:
    try:
        return SavedRequest.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def _read(root: Path) -> UnfinishedInstall:
    request = _read_request(root / REQUEST)
    if root.name.startswith(INSTALL_PREFIX):
        name = root.name.removeprefix(INSTALL_PREFIX)
    else:
        name = request.name if request else root.name.removeprefix(".")
    return UnfinishedInstall(name, root, _size_of(root / FILES), is_locked(root), request)


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # a running install moves its files
                size += Path(parent, name).lstat().st_size
    return size


def _without_passwords(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_passwords(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_without_passwords(item) for item in data]
    is_url = isinstance(data, str) and data.startswith(("http://", "https://"))
    return without_password(data) if is_url else data
