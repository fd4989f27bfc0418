"""What the routes for embeddings, reranking, speech and images share."""

import json
from dataclasses import asdict
from typing import ClassVar

from orchestrator.api.http.bodies import RequestFields
from orchestrator.notice import Notice, NoticeCode

WARNINGS_HEADER = "x-podium-warnings"
MAX_HEADER_CHARS = 3000  # nginx gives all of a reply's headers 4 kB
SHOWN_CHARS = 200


class MediaBody(RequestFields):
    HARMLESS: ClassVar = frozenset({"user"})

    @property
    def notices(self) -> list[Notice]:
        ignored = [ascii(name) for name in self.model_extra or {} if name not in self.HARMLESS]
        message = f"These fields of the request were ignored: {', '.join(ignored)[:SHOWN_CHARS]}."
        return [Notice(NoticeCode.FIELD_IGNORED, message)] if ignored else []


def warning_headers(notices: list[Notice]) -> dict[str, str]:
    """As JSON in ASCII, and as many as fit. The log has them all."""
    for count in range(len(notices), 0, -1):
        if len(value := json.dumps([*map(asdict, notices[:count])])) <= MAX_HEADER_CHARS:
            return {WARNINGS_HEADER: value}
    return {}
