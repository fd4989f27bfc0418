"""The `replicas` and `worker` keys: the number of a model's workers, and their addresses."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from orchestrator.config.schema.section import Section, key
from orchestrator.config.schema.values import AS_LIST

MAX_REPLICAS = 1000


class ReplicasConfig(Section):
    """The `replicas` mapping."""

    min: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = key(
        "The fewest workers, once the model has been used.", "1", default=1
    )
    max: Annotated[int | None, Field(ge=1, le=MAX_REPLICAS)] = key("The most workers.", "`min`")
    queue: Annotated[int, Field(ge=1)] = key(
        "Another worker starts when each has more than this many replies running or waiting.",
        "8",
        default=8,
    )
    cooldown: Annotated[float, Field(ge=0)] = key(
        "A worker stops once it has not been needed for this many seconds.", "60", default=60
    )

    @property
    def most(self) -> int:
        return self.max or self.min or 1

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min > self.most:
            raise ValueError(f"should have a max of at least its min of {self.min}, not {self.max}")
        return self


def _count_as_range(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if not (re.fullmatch("[0-9]{1,4}", str(value)) and 1 <= int(value) <= MAX_REPLICAS):
        raise ValueError(f"should be a number from 1 to {MAX_REPLICAS}, or as {{min: 1, max: 4}}")
    return {"min": value}


def _address(text: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", text, re.ASCII)
    if not (found and 0 < int(found[2]) < 2**16):
        raise ValueError(f"should be HOST:PORT, such as gpu-box:50051, not {text!r}")
    return text.lower()


AS_RANGE = BeforeValidator(_count_as_range)
Addresses = Annotated[
    tuple[Annotated[str, AfterValidator(_address)], ...],
    AS_LIST,
    AfterValidator(lambda addresses: tuple(dict.fromkeys(addresses))),
]
