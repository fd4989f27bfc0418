"""The routes that change which models there are: pull, create, copy, delete and blobs."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from gallery.progress import Progress
from orchestrator.api.http.bodies import Items, Json, read_json, validated
from orchestrator.api.http.openapi import described
from orchestrator.api.http.request_record import note_failure
from orchestrator.api.http.responses import JsonLinesResponse, WholeResponse, json_line
from orchestrator.api.http.tags import ADMIN
from orchestrator.api.ollama.fields import OllamaFields, OllamaNamedBody
from orchestrator.api.ollama.schemas import OllamaProgress
from orchestrator.errors import PodiumError, UnknownModel
from orchestrator.notice import Notice, NoticeCode
from orchestrator.service.models.library import ModelLibrary

if TYPE_CHECKING:  # most servers never make a model, and all should start quickly
    from orchestrator.service.models.making import CreateRequest

Statuses = AsyncGenerator[Json]
Name = Annotated[str, Field(min_length=1)]

SHORT_DIGEST_CHARS = 12
STAGES = {"waiting": "waiting for another install of this model"}


class OllamaPullBody(OllamaNamedBody):
    insecure: bool = False
    stream: bool = True


class OllamaStoredMessage(OllamaFields):
    role: Literal["system", "user", "assistant"]
    content: str = ""


class OllamaCreateBody(OllamaNamedBody):
    base: Annotated[str, Field(alias="from")] = ""
    files: dict[str, str] = {}
    adapters: dict[str, str] = {}
    draft_files: dict[str, str] = {}
    template: str = ""
    renderer: str = ""
    parser: str = ""
    requires: str = ""
    system: str = ""
    license: str | Items[str] = []
    parameters: dict[str, Any] = {}
    messages: Items[OllamaStoredMessage] = []
    quantize: str = ""
    stream: bool = True

    def to_request(self) -> "CreateRequest":
        from gallery.ollama.recipe import Recipe
        from orchestrator.service.models.making import CreateRequest

        recipe = Recipe(
            template=self.template,
            renderer=self.renderer,
            parser=self.parser,
            requires=self.requires,
            system=self.system,
            messages=[{"role": one.role, "content": one.content} for one in self.messages],
            licenses=[self.license] if isinstance(self.license, str) else self.license,
            parameters=self.parameters,
        )
        files = self.files, self.adapters, self.draft_files
        return CreateRequest(self.model, self.base, *files, self.quantize, recipe)

    def notices(self) -> tuple[Notice, ...]:
        from gallery.ollama.parameters import PARAMETERS

        omissions = self.ignored()
        for name in self.parameters:
            if name not in PARAMETERS:
                omissions.add(NoticeCode.FIELD_IGNORED, f"parameters.{name}")
        return omissions.notices()


class OllamaCopyBody(OllamaFields):
    source: Name
    destination: Name


def management_routes(library: ModelLibrary, keep_alive_seconds: float) -> APIRouter:
    router = APIRouter(prefix="/api", tags=[ADMIN])

    def reported(statuses: Statuses, *, stream: bool) -> Response:
        writer = _StatusWriter(statuses)
        if stream:
            return JsonLinesResponse(writer.chunks(), keep_alive_seconds, writer.ping)
        return WholeResponse(writer.whole)

    @router.post("/pull")
    @described(takes=OllamaPullBody, gives=OllamaProgress, streams=OllamaProgress)
    async def pull(request: Request) -> Response:
        body = validated(OllamaPullBody, await read_json(request))
        steps = library.pull(body.model, insecure=body.insecure)
        return reported(_pulling(steps), stream=body.stream)

    @router.post("/create")
    @described(takes=OllamaCreateBody, gives=OllamaProgress, streams=OllamaProgress)
    async def create(request: Request) -> Response:
        body = validated(OllamaCreateBody, await read_json(request))
        await library.check(asked := body.to_request())
        return reported(_creating(library.create(asked), body.notices()), stream=body.stream)

    @router.post("/copy", response_class=Response)
    @described(takes=OllamaCopyBody)
    async def copy(request: Request) -> Response:
        body = validated(OllamaCopyBody, await read_json(request))
        await library.copy(body.source, body.destination)
        return Response()

    @router.delete("/delete", response_class=Response)
    @described(takes=OllamaNamedBody)
    async def delete(request: Request) -> Response:
        await library.delete(validated(OllamaNamedBody, await read_json(request)).model)
        return Response()

    @router.head("/blobs/{digest}", response_class=Response)
    async def find_blob(digest: str) -> Response:
        return Response(status_code=200 if await library.has_blob(digest) else 404)

    @router.post("/blobs/{digest}", response_class=Response)
    async def add_blob(request: Request, digest: str) -> Response:
        size, chunks = int(request.headers.get("content-length", 0)), request.stream()
        if await library.add_blob(digest, chunks, size):
            return Response(status_code=201)
        async for _ in chunks:  # a client that is still sending would not read the answer
            pass
        return Response()

    return router


class _StatusWriter:
    def __init__(self, statuses: Statuses) -> None:
        self._statuses = statuses
        self._last: Json = {}

    def ping(self) -> bytes:
        """Clients show a status that comes again only once."""
        return json_line(self._last)

    async def whole(self) -> Json:
        async with aclosing(self._statuses):
            async for status in self._statuses:
                self._last = status
        return self._last

    async def chunks(self) -> AsyncGenerator[bytes]:
        try:
            async with aclosing(self._statuses):
                async for status in self._statuses:
                    self._last = status
                    yield json_line(status)
        except PodiumError as error:
            note_failure(error)
            raise


async def _pulling(steps: AsyncGenerator[Progress]) -> Statuses:
    yield {"status": "pulling manifest"}
    try:
        async with aclosing(steps):
            async for step in steps:
                yield _status(step)
    except UnknownModel as error:  # clients know it by its last words
        raise UnknownModel(f"{error.message} pull model manifest: file does not exist") from None
    for status in ("verifying sha256 digest", "writing manifest", "success"):
        yield {"status": status}


async def _creating(steps: AsyncGenerator[Progress], notices: tuple[Notice, ...]) -> Statuses:
    yield {"status": "gathering model components"}
    async with aclosing(steps):
        async for step in steps:
            yield _status(step)
    yield {"status": "writing manifest"}
    yield {"status": "success", **({"warnings": notices} if notices else {})}


def _status(step: Progress) -> Json:
    """Clients draw one bar for each digest, so a file whose own is unknown gets a stand-in."""
    if step.stage != "downloading":
        return {"status": STAGES.get(step.stage, step.stage)}
    counted, sha256 = step.file or step, step.file and step.file.sha256
    return {
        "status": f"pulling {sha256[:SHORT_DIGEST_CHARS] if sha256 else 'files'}",
        "digest": f"sha256:{sha256 or '0' * 64}",
        "total": counted.total or counted.done,
        "completed": counted.done,
    }
