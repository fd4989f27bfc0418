"""The root and the web page's files. They hold nothing of this server's, so they need no key."""

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from orchestrator.api.http.origin import external_origin
from orchestrator.api.http.tags import PUBLIC
from orchestrator.web import STATIC

POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "font", "connect")),
    "img-src 'self' data:",  # an attached picture, which is fetched from nowhere
    *(f"{rule} 'none'" for rule in ("base-uri", "form-action", "frame-ancestors")),
    # With these the browser refuses innerHTML and its kin, so no slip can make markup of text.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # ask each time, so that an upgrade never mixes two versions
}
SIGN_OF_LIFE = "Ollama is running"  # some of its clients compare the very words
BY_ACCEPT = {"Vary": "Accept"}


def root_routes() -> APIRouter:
    """For a server that has no page."""
    router = APIRouter(tags=[PUBLIC], include_in_schema=False)

    @router.api_route("/", methods=["GET", "HEAD"])
    async def root(request: Request) -> Response:
        if _wants_page(request):
            raise HTTPException(404)
        return PlainTextResponse(SIGN_OF_LIFE, headers=BY_ACCEPT)

    return router


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "").lower()


def page_routes() -> APIRouter:
    router = APIRouter(tags=[PUBLIC], include_in_schema=False)
    files = StaticFiles(directory=STATIC)

    @router.api_route("/web/{name}", methods=["GET", "HEAD"])
    async def page_file(request: Request, name: str) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(HEADERS)
        return response

    @router.api_route("/web/{folder}/{name}", methods=["GET", "HEAD"])
    async def view_file(request: Request, folder: str, name: str) -> Response:
        return await page_file(request, f"{folder}/{name}")  # StaticFiles refuses any way out

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page(request: Request) -> Response:
        if not _wants_page(request):
            return PlainTextResponse(SIGN_OF_LIFE, headers=BY_ACCEPT)
        if not request.scope["raw_path"].endswith(b"/"):  # the page's links are relative
            return RedirectResponse(f"{external_origin(request.scope).prefix}/")
        response = await page_file(request, "index.html")
        response.headers.update(BY_ACCEPT)
        return response

    return router
