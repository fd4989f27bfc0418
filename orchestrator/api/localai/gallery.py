"""Browsing the galleries, and installing and removing as jobs."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from orchestrator.api.http.bodies import Items, RequestFields, read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.origin import external_url
from orchestrator.api.http.tags import ADMIN
from orchestrator.errors import InvalidRequest
from orchestrator.service.models.gallery import GalleryListing, GalleryService, InstallRequest
from orchestrator.service.models.jobs import Job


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


@dataclass(frozen=True)
class GalleryAddress:
    name: str
    url: str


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


def gallery_routes(gallery: GalleryService) -> APIRouter:
    router = APIRouter(prefix="/models")

    @router.get("/available")
    @described(gives=list[Available])
    async def available(term: str = "") -> Response:
        offers, addresses = await gallery.offers(term), gallery.addresses()
        listing = [_available(offer, addresses) for offer in offers]
        return Response(to_json(listing), media_type="application/json")

    @router.get("/galleries")
    async def galleries() -> list[GalleryAddress]:
        return [GalleryAddress(name, url) for name, url in gallery.addresses().items()]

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

    return router


def _link(request: Request, job: Job) -> JobLink:
    return JobLink(job.id, external_url(request, f"/models/jobs/{job.id}"))


def _status(job: Job) -> JobStatus:
    step = job.progress
    done, total = (step.done, step.total) if step else (0, 0)
    percent = round(100 * done / total, 1) if total else 0
    in_bytes = step is not None and step.unit == "bytes"
    message = step.stage if step and job.state == "running" else job.state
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
        size_bytes=entry.size_bytes or None,
        fits=offer.fits,
        needs=offer.needs or None,
    )
