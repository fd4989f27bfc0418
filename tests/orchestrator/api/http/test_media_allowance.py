import asyncio
import json

import pytest

from orchestrator.api.http.media_allowance import check_size_without_media
from orchestrator.api.settings import Limits
from orchestrator.errors import TooLarge

LARGE, MOST = "A" * 2**21, 2**20


def check(body, **style):
    encoded = json.dumps(body, **style).encode()
    asyncio.run(check_size_without_media(Limits(upload_limit=1), encoded))


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"indent": 4}])
@pytest.mark.parametrize(
    "part",
    [{"url": LARGE}, {"image_url": LARGE}, {"data": LARGE}, {"images": [LARGE, "", LARGE]}],
    ids=lambda part: next(iter(part)),
)
def test_only_media_may_take_a_body_over_the_limit(part, style):
    check([{"text": "x" * (MOST - 1000)}, part, part], **style)
    for body in ([{"text": "x" * MOST}, part], [part, {"text": "x" * MOST}]):
        with pytest.raises(TooLarge, match="--upload-limit"):
            check(body, **style)


@pytest.mark.parametrize(
    "body",
    [{"text": json.dumps({"url": LARGE})}, {"url": "a", "text": LARGE}, {"data": [0] * MOST}],
    ids=["quoted", "beside", "numbers"],
)
def test_nothing_else_passes_for_media(body):
    with pytest.raises(TooLarge):
        check(body)
