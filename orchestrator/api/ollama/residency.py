"""What `keep_alive` and an empty request do to a model's time in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import Request

from orchestrator.api.http.request_record import note_model
from orchestrator.api.http.tags import may_administer
from orchestrator.api.ollama.fields import OllamaRunBody
from orchestrator.config.catalog import Model
from orchestrator.errors import NotAdmin
from orchestrator.notice import Notice, NoticeCode
from orchestrator.service.service import Service


class Residency:
    """Where there are admin keys, only they decide when a model leaves, as on /v1/backend."""

    def __init__(
        self, service: Service, model: Model, body: OllamaRunBody, request: Request
    ) -> None:
        self._service = service
        self._model = model
        self._body = body
        self._may_decide = may_administer(request)

    @property
    def notices(self) -> tuple[Notice, ...]:
        seconds = self._body.keep_alive
        if seconds is None:
            return ()
        if not self._may_decide:
            cause = "only an admin key may say for how long a model stays loaded"
        elif self._model.config.pinned and math.isfinite(seconds):
            cause = f"{self._model.name!r} is pinned"
        else:
            return ()
        return (Notice(NoticeCode.FIELD_IGNORED, f"keep_alive was ignored, as {cause}."),)

    def apply(self) -> None:
        """Call it once the model is loaded. The time counts from the end of its requests."""
        if self._may_decide and self._body.keep_alive is not None:
            self._service.keep_alive(self._model.name, self._body.keep_alive)

    @contextmanager
    def applied_after(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.apply()

    async def load(self) -> None:
        note_model(self._model.name)
        with self.applied_after():
            await self._service.load(self._model.name, self._body.options.num_ctx)

    async def unload(self) -> None:
        if not self._may_decide:
            raise NotAdmin("Only an admin key may unload a model. Send one of --admin-keys.")
        note_model(self._model.name)
        await self._service.unload(self._model.name)
