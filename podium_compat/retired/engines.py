"""From before an engine kept its running requests in a mapping."""

from typing import NamedTuple

from backends.text.generation import Generation
from backends.transformers.engine import Decoder


class Running(NamedTuple):
    generation: Generation
    decoder: Decoder
