"""Reads a form with one file, in memory."""

from typing import Any

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from orchestrator.errors import InvalidRequest

FORM = "multipart/form-data"
MAX_FIELDS = 100
WAY_OUT = f"Send {FORM}, as `curl -F model=NAME -F file=@speech.wav` does."


class _InMemory(MultiPartParser):
    spool_max_size = 0  # never moves to disk; --upload-limit bounds it


async def read_form(request: Request, file_field: str) -> dict[str, Any]:
    """The file's field holds bytes, and `name[]` fields make a list. Empty fields are left out."""
    if not request.headers.get("content-type", "").lower().startswith(FORM):
        raise InvalidRequest(f"The body is not a form. {WAY_OUT}")
    parser = _InMemory(request.headers, request.stream(), max_files=1, max_fields=MAX_FIELDS)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InvalidRequest(f"The form cannot be read: {error.message} {WAY_OUT}") from None
    fields: dict[str, Any] = {}
    for name, value in form.multi_items():
        if isinstance(value, str) == (name == file_field):
            message = f"The field {file_field!r} must be a file, and no other may be. {WAY_OUT}"
            raise InvalidRequest(message, param=file_field)
        if not isinstance(value, str):
            fields[name] = await value.read()
        elif name.endswith("[]"):
            fields[name.removesuffix("[]")] = form.getlist(name)
        elif value:
            fields[name] = value
    return fields
