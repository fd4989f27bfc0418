"""The route tags that say who may call it.

If the server has API keys, a route needs one unless a tag on it or on its router says otherwise:

    @router.post("/models/apply", tags=[ADMIN])
    router = APIRouter(tags=[PUBLIC])
"""

from starlette.requests import HTTPConnection

ADMIN = "admin"
PUBLIC = "public"

MAY_ADMINISTER = "may_administer"  # in a request's state, from the access middleware


def may_administer(request: HTTPConnection) -> bool:
    """For a route on which only some fields are the operator's."""
    return bool(request.scope["state"].get(MAY_ADMINISTER))
