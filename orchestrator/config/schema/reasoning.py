"""The `reasoning` mapping: how a model's thinking is told from its answer."""

from typing import Annotated

from orchestrator.config.schema.section import Section, key
from orchestrator.config.schema.values import AS_LIST, StopWords


class TagPair(Section):
    """An item of `reasoning.tag_pairs`."""

    start: str = key("The tag that opens reasoning.", default=...)
    end: str = key("The tag that closes it.", default=...)


class ReasoningConfig(Section):
    """The `reasoning` mapping."""

    disable: bool = key(
        "Tells a Jinja template not to think, and leaves any reasoning in the content.",
        "false",
        default=False,
    )
    strip_reasoning_only: bool = key("Discards the reasoning.", "false", default=False)
    disable_reasoning_tag_prefill: bool = key(
        "A tag at the end of the prompt does not open reasoning.", "false", default=False
    )
    thinking_start_tokens: StopWords = key(
        "More tags that open reasoning. `<x>` is closed by `</x>`, and `[x]` by `[/x]`.", default=()
    )
    tag_pairs: Annotated[tuple[TagPair, ...], AS_LIST] = key(
        "More tags around reasoning.", default=()
    )
