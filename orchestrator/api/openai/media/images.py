"""OpenAI's /v1/images/generations, and the URLs that it hands out."""

import time
from base64 import b64encode
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field, field_validator

from backends.protocol import worker_pb2 as pb
from orchestrator.api.http.bodies import read_json, validated
from orchestrator.api.http.errors import ErrorInfo, error_format_of
from orchestrator.api.http.openapi import ResponseSchema, described
from orchestrator.api.http.origin import external_url
from orchestrator.api.http.request_record import note_model
from orchestrator.api.http.responses import DeferredResponse
from orchestrator.api.http.tags import PUBLIC
from orchestrator.api.openai.media.common import MediaBody
from orchestrator.api.openai.media.image_store import KEEP_SECONDS, ImageStore
from orchestrator.notice import Notice
from orchestrator.service.media.images import draw
from orchestrator.service.service import Service

MAX_IMAGES = 10
MAX_STEPS = 200
MAX_PROMPT_CHARS = 4000
SIDES = range(64, 2048 + 1, 8)
RANDOM = -1
PNG = "image/png"
EXPIRED = ErrorInfo(
    404,
    f"There is no such image. One is kept for at most {KEEP_SECONDS // 60} minutes, and not over "
    "a restart. Generate it again with the same seed.",
    "image_not_found",
)

Steps = Annotated[int, Field(ge=0, le=MAX_STEPS)]


class ImageBody(MediaBody):
    model: str = "stablediffusion"  # as in LocalAI
    prompt: Annotated[str, Field(min_length=1, max_length=MAX_PROMPT_CHARS)]
    negative_prompt: Annotated[str, Field(max_length=MAX_PROMPT_CHARS)] | None = None
    size: Annotated[str, Field(pattern=r"^(auto|[0-9]{1,5}x[0-9]{1,5})$")] = "512x512"
    n: Annotated[int, Field(ge=1, le=MAX_IMAGES)] = 1
    steps: Steps = 0
    step: Steps = 0
    cfg_scale: Annotated[float, Field(ge=0, le=100)] | None = None
    seed: Annotated[int, Field(ge=RANDOM, le=2**63 - 1)] = RANDOM
    response_format: Literal["url", "b64_json"] = "url"
    output_format: Literal["png"] = "png"
    stream: Literal[False] = False

    @field_validator("size")
    @classmethod
    def _within_limits(cls, size: str) -> str:
        if size != "auto" and not all(int(side) in SIDES for side in size.split("x")):
            raise ValueError(
                f"Each side should be a multiple of {SIDES.step} from {SIDES[0]} to {SIDES[-1]}"
            )
        return size

    def to_request(self) -> pb.DrawRequest:
        prompt, negative = self.prompt, self.negative_prompt
        if negative is None and "|" in prompt:
            prompt, _, negative = prompt.partition("|")
        width, height = (0, 0) if self.size == "auto" else map(int, self.size.split("x"))
        return pb.DrawRequest(
            prompt=prompt,
            negative_prompt=negative,
            width=width,
            height=height,
            steps=self.steps or self.step,
            guidance=self.cfg_scale,
            count=self.n,
        )


class GeneratedImage(ResponseSchema):
    seed: int
    url: str | None = None
    b64_json: str | None = None


class GeneratedImages(ResponseSchema):
    created: int
    data: list[GeneratedImage]
    warnings: list[Notice]


def image_routes(service: Service) -> APIRouter:
    router = APIRouter()
    store = ImageStore()

    async def answer(request: Request, body: ImageBody) -> Response:
        note_model(body.model)
        seed = None if body.seed == RANDOM else body.seed
        drawing = await draw(service, body.model, body.to_request(), seed, body.notices)
        reply = GeneratedImages(created=int(time.time()), data=[], warnings=drawing.notices)
        for seed, png in enumerate(drawing.pngs, start=drawing.first_seed):
            if body.response_format == "url":
                url = external_url(request, f"/generated-images/{store.add(png)}")
                reply.data.append(GeneratedImage(seed=seed, url=url))
            else:
                reply.data.append(GeneratedImage(seed=seed, b64_json=b64encode(png).decode()))
        return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")

    @router.post("/v1/images/generations")
    @described(takes=ImageBody, gives=GeneratedImages)
    async def generations(request: Request) -> Response:
        body = validated(ImageBody, await read_json(request))
        return DeferredResponse(lambda: answer(request, body))

    # An <img> cannot send a key. The name is the secret.
    @router.get(
        "/generated-images/{name}",
        tags=[PUBLIC],
        response_class=Response,
        responses={200: {"content": {PNG: {}}}, 404: {"description": "It has expired."}},
    )
    async def generated_image(request: Request, name: str) -> Response:
        if (png := store.get(name)) is None:
            return JSONResponse(error_format_of(request.scope).body(EXPIRED), EXPIRED.status)
        return Response(png, headers={"cache-control": "private"}, media_type=PNG)

    return router
