"""The route tags that say who may call it.

If the server has API keys, a route needs one unless a tag on it or on its router says otherwise:

    @router.post("/models/apply", tags=[ADMIN])
    router = APIRouter(tags=[PUBLIC])
"""

ADMIN = "admin"
PUBLIC = "public"
