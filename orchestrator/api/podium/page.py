"""The web page's files. They hold nothing of this server's, so they need no key."""

from fastapi import APIRouter, Request, Response
from starlette.responses import RedirectResponse
from starlette.staticfiles import StaticFiles

from orchestrator.api.http.origin import external_origin
from orchestrator.api.http.tags import PUBLIC
from orchestrator.web import STATIC

POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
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
        if not request.scope["raw_path"].endswith(b"/"):  # the page's links are relative
            return RedirectResponse(f"{external_origin(request.scope).prefix}/")
        return await page_file(request, "index.html")

    return router
