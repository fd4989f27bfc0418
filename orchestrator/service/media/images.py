"""Images from text."""

import secrets
import struct
from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.service.media.notices import with_model_notices
from orchestrator.service.service import Service
from orchestrator.service.tasks import DRAW

RANDOM_SEED_BITS = 31  # so that every JSON reader keeps it exact
PNG_SIZE = struct.Struct(">16x2I")


@dataclass(frozen=True)
class ImageResult:
    pngs: list[bytes]
    first_seed: int  # each later image has the next
    notices: list[Notice]


async def draw(
    service: Service, name: str, asked: pb.DrawRequest, seed: int | None, notices: list[Notice]
) -> ImageResult:
    """The model's YAML fills in what `asked` leaves unset."""

    async def work(model: Model, worker: Worker) -> ImageResult:
        config = model.config
        seeds = (seed, config.parameters.seed, secrets.randbits(RANDOM_SEED_BITS))
        request = pb.DrawRequest(
            negative_prompt=config.parameters.negative_prompt or "",
            steps=config.step or 0,
            guidance=config.cfg_scale or config.diffusers.cfg_scale,
            seed=next(one for one in seeds if one is not None),
        )
        request.MergeFrom(asked)
        pngs = list((await worker.draw(request)).pngs)
        own = [*notices, *_unhonoured(request, pngs[0])]
        return ImageResult(pngs, request.seed, with_model_notices(model, worker, own))

    return await service.use(name, DRAW, work)


def _unhonoured(request: pb.DrawRequest, png: bytes) -> list[Notice]:
    notices = []
    width, height = PNG_SIZE.unpack_from(png)
    if request.width and (width, height) != (request.width, request.height):
        message = f"The model drew {width}x{height}, not {request.width}x{request.height}."
        notices.append(Notice(NoticeCode.SIZE_CHANGED, message))
    if request.negative_prompt and request.HasField("guidance") and request.guidance <= 1:
        message = "The negative prompt has no effect unless cfg_scale is above 1."
        notices.append(Notice(NoticeCode.NEGATIVE_PROMPT_IGNORED, message))
    return notices
