"""The warnings about a model's YAML and its load, for replies that are not generated text."""

import logging

from orchestrator.config.catalog import Model
from orchestrator.config.unused import without_keys
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker

log = logging.getLogger("podium.service")


def with_model_notices(model: Model, worker: Worker, own: list[Notice]) -> list[Notice]:
    """Logs the request's own, and adds those that every reply of this model carries."""
    for notice in own:
        log.warning("%s: %s", model.name, notice.message)
    from_load = (Notice(NoticeCode.OPTION_IGNORED, warning) for warning in worker.facts.warnings)
    return [*own, *without_keys(model.notices, worker.facts.config_keys), *from_load]
