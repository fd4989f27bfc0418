"""Reads a JSON body into a model, whatever its Content-Type: `curl -d` sends another."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json
from starlette.requests import Request

from orchestrator.api.http.half_characters import mend_json
from orchestrator.api.http.limits import check_json, check_unparsed, limits_of, too_deep
from orchestrator.api.http.media_allowance import check_size_without_media
from orchestrator.errors import InvalidRequest

Body = TypeVar("Body", bound=BaseModel)
Item = TypeVar("Item")
Json = dict[str, Any]
# A long list of wrong items costs one error, not one for each.
Items = Annotated[list[Item], Field(fail_fast=True)]

SHOWN_CHARS = 80


async def read_json(request: Request) -> Json:
    limits = limits_of(request)
    body = await request.body()
    await check_size_without_media(limits, body)
    check_unparsed(limits, body)
    try:
        data = await _parse(body)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise too_deep(limits) from None
        raise InvalidRequest(f"The body is not JSON in UTF-8: {error}.") from None
    if not isinstance(data, dict):
        raise InvalidRequest("The body must be a JSON object.")
    check_json(limits, data)
    return data


async def _parse(body: bytes) -> Any:
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError:
        return from_json(await asyncio.to_thread(mend_json, body), allow_inf_nan=False)


def validated(model: type[Body], data: Json) -> Body:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise validation_error(error.errors(include_url=False)) from None


def validation_error(faults: Sequence[Mapping[str, Any]]) -> InvalidRequest:
    # Of a union's alternatives, the one that got furthest is the one that was meant.
    fault = max(faults, key=lambda one: len(one["loc"]))
    steps = [step for step in fault["loc"] if isinstance(step, int) or _is_field(step)]
    param = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]
    if fault["type"] == "missing":
        return InvalidRequest(f"{param} is required.", param=param)
    given = repr(fault["input"])
    given = given if len(given) <= SHOWN_CHARS else given[:SHOWN_CHARS] + "..."
    cause = fault["msg"].removeprefix("Value error, ")
    return InvalidRequest(f"{param}: {cause}, but {given} was given.", param=param)


def required(value: Item | None, param: str) -> Item:
    """The value of a field that an object needs only for some values of its `type`."""
    if value is None:
        raise InvalidRequest(f"{param} is required with that type.", param=param)
    return value


def _is_field(step: str) -> bool:
    """Not the name that pydantic gives to an alternative of a union."""
    return step.isidentifier() and step.islower() and step not in ("str", "int", "bool")


class RequestFields(BaseModel):
    """A field that is null counts as absent."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}
