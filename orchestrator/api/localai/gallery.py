"""Browsing the galleries, and installing and removing as jobs."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from orchestrator.api.http.bodies import Items, RequestFields, read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.origin import external_url
from orchestrator.api.http.tags import ADMIN
from orchestrator.errors import InvalidRequest
from orchestrator.location import escaped
from orchestrator.service.models.gallery import GalleryListing, GalleryService, InstallRequest
from orchestrator.service.models.jobs import Job

if TYPE_CHECKING:
    from gallery.store.unfinished import UnfinishedInstall


class ApplyBody(RequestFields):
    id: str = ""
    url: str = ""
    config_url: str = ""
    name: str = ""
    variant: str = ""
    overrides: dict[str, Any] = {}
    files: Items[dict[str, Any]] = []

    def to_order(self) -> InstallRequest:
        if not (reference := self.id or self.url or self.config_url):
            message = "Give the id of a model that /models/available lists, or a config's url."
            raise InvalidRequest(message, param="id")
        return InstallRequest(
            reference, not self.id, self.name, self.variant, self.overrides, self.files
        )


@dataclass(frozen=True)
class JobLink:
    uuid: str
    status: str  # where to ask for it


@dataclass(frozen=True)
class JobStatus:
    processed: bool
    cancelled: bool
    deletion: bool
    message: str
    error: str | None
    progress: float  # of the present stage, from 0 to 100
    downloaded_size: str
    file_size: str
    gallery_element_name: str
    model: str
    interrupted: bool = False  # by a restart


@dataclass(frozen=True)
class GalleryAddress:
    name: str
    url: str


@dataclass(frozen=True)
class GalleryState(GalleryAddress):
    problems: list[str] | None = None  # such as that it cannot be read; absent if there are none


@dataclass(frozen=True)
class Unfinished:
    id: str  # for its routes, which also take the name
    name: str
    source: str | None
    state: Literal["waiting", "running", "stopped"]
    size_bytes: int  # on disk
    resumable: bool
    job: str | None  # the uuid of the newest job that asked for it
    error: str | None


@dataclass(frozen=True)
class Available:
    id: str  # for /models/apply
    name: str
    description: str
    license: str
    urls: list[str]
    tags: list[str]
    icon: str
    gallery: GalleryAddress
    installed: bool
    size_bytes: int | None
    fits: bool | None
    needs: str | None
    installed_as: str | None = None  # its name in the models folder
    runs_here: bool = False  # it needs nothing, and is known to fit
    kinds: list[str] = field(default_factory=list)
    summary: str = ""  # the start of the description, as plain text


def gallery_routes(gallery: GalleryService) -> APIRouter:
    router = APIRouter(prefix="/models")

    @router.get("/available")
    @described(gives=list[Available])
    async def available(term: str = "") -> Response:
        offers, addresses = await gallery.offers(term), gallery.addresses()
        listing = [_available(offer, addresses) for offer in offers]
        return Response(to_json(listing), media_type="application/json")

    @router.get("/galleries", response_model_exclude_none=True)
    async def galleries() -> list[GalleryState]:
        problems = await gallery.problems()
        addresses = gallery.addresses().items()
        return [GalleryState(name, url, problems.get(name) or None) for name, url in addresses]

    @router.post("/apply", tags=[ADMIN])
    @described(takes=ApplyBody)
    async def install(request: Request) -> JobLink:
        order = validated(ApplyBody, await read_json(request)).to_order()
        return _link(request, gallery.install(order))

    @router.post("/delete/{name:path}", tags=[ADMIN])
    async def remove(request: Request, name: str) -> JobLink:
        return _link(request, gallery.remove(name))

    @router.get("/jobs")
    async def jobs() -> dict[str, JobStatus]:
        return {job.id: _status(job) for job in gallery.jobs.all()}

    @router.get("/jobs/{uuid}")
    async def job(uuid: str) -> JobStatus:
        return _status(gallery.jobs.get(uuid))

    @router.post("/jobs/{uuid}/cancel", tags=[ADMIN])
    async def cancel(uuid: str) -> JobStatus:
        return _status(gallery.jobs.cancel(uuid))

    @router.get("/unfinished")
    async def unfinished() -> list[Unfinished]:
        return [_unfinished(*found) for found in await gallery.unfinished()]

    @router.post("/unfinished/{name:path}/resume", tags=[ADMIN])
    async def resume(request: Request, name: str) -> JobLink:
        return _link(request, await gallery.resume(name))

    @router.post("/unfinished/{name:path}/discard", tags=[ADMIN])
    async def discard(request: Request, name: str) -> JobLink:
        return _link(request, await gallery.discard(name))

    return router


def _link(request: Request, job: Job) -> JobLink:
    return JobLink(job.id, external_url(request, f"/models/jobs/{job.id}"))


def _status(job: Job) -> JobStatus:
    step = job.progress
    done, total = (step.done, step.total) if step else (0, 0)
    percent = round(100 * done / total, 1) if total else 0
    in_bytes = step is not None and step.unit == "bytes"
    message = step.stage if step and job.state == "running" else job.state
    message = job.cancellation.pause_reason or message
    return JobStatus(
        processed=job.is_over,
        cancelled=job.state == "cancelled",
        deletion=job.is_removal,
        message=f"error: {job.error}" if job.error else message,
        error=job.error or None,
        progress=100 if job.state == "completed" else percent,
        downloaded_size=_megabytes(done) if in_bytes else "",
        file_size=_megabytes(total) if in_bytes and total else "",
        gallery_element_name=job.subject,
        model=job.model,
        interrupted=job.state == "interrupted",
    )


def _unfinished(install: "UnfinishedInstall", job: Job | None) -> Unfinished:
    is_running = install.is_running or (job is not None and job.state == "running")
    is_waiting = job is not None and job.state == "waiting"
    return Unfinished(
        id=escaped(install.path.name),
        name=escaped(install.name),
        source=install.request.reference if install.request else None,
        state="running" if is_running else "waiting" if is_waiting else "stopped",
        size_bytes=install.size_bytes,
        resumable=not install.is_for_yaml,
        job=job.id if job else None,
        error=(job.error or None) if job else None,
    )


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _available(offer: GalleryListing, addresses: dict[str, str]) -> Available:
    entry = offer.entry
    return Available(
        id=entry.source,
        name=entry.name,
        description=entry.description,
        license=entry.license,
        urls=entry.urls,
        tags=entry.tags,
        icon=entry.icon,
        gallery=GalleryAddress(entry.gallery, addresses.get(entry.gallery, "")),
        installed=offer.installed,
        size_bytes=offer.size_bytes or None,
        fits=offer.fits,
        needs=offer.needs or None,
        installed_as=offer.installed_as or None,
        runs_here=offer.runs_here,
        kinds=list(offer.kinds),
        summary=entry.summary,
    )
