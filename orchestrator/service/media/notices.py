"""The warnings about a model's YAML and its load, for replies that are not generated text."""

import logging
from collections.abc import Sequence

from orchestrator.config.catalog import Model
from orchestrator.config.unused import without_keys
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker

log = logging.getLogger("podium.service")

POSITIONS_SHOWN = 10


def truncation_notices(field: str, positions: Sequence[int], worker: Worker) -> list[Notice]:
    if not positions:
        return []
    names = ", ".join(f"{field}[{position}]" for position in positions[:POSITIONS_SHOWN])
    if (more := len(positions) - POSITIONS_SHOWN) > 0:
        names += f" and {more} more"
    message = f"The end of {names} was cut off, to fit {worker.facts.context_size} tokens."
    return [Notice(NoticeCode.INPUT_TRUNCATED, message)]


def with_model_notices(model: Model, worker: Worker, own: list[Notice]) -> list[Notice]:
    """Logs the request's own, and adds those that every reply of this model carries."""
    for notice in own:
        log.warning("%s: %s", model.name, notice.message)
    from_load = (Notice(NoticeCode.OPTION_IGNORED, warning) for warning in worker.facts.warnings)
    return [*own, *without_keys(model.notices, worker.facts.config_keys), *from_load]
