"""The warnings about the parts of a request that its translation leaves out."""

from orchestrator.api.http.bodies import RequestFields
from orchestrator.notice import Notice, NoticeCode

HARMLESS_INSIDE = frozenset({"cache_control"})  # every prefix is cached anyway
MOST_NAMES = 100  # more than a message has room for
OMISSIONS = {
    NoticeCode.FIELD_IGNORED: "These fields of the request were ignored",
    NoticeCode.TOOL_IGNORED: "Podium runs no tools itself, so the model was not offered these",
    NoticeCode.CONTENT_IGNORED: "The model was not shown content of these types",
    NoticeCode.GRAMMAR_NOT_ENFORCED: (
        "These tools' grammars were shown to the model, but not enforced"
    ),
}


class IgnoredFields:
    """Collects the ignored fields, tools and content types, as one notice for each kind."""

    def __init__(self) -> None:
        self._names: dict[NoticeCode, dict[str, None]] = {}

    def add(self, code: NoticeCode, name: str) -> None:
        if len(names := self._names.setdefault(code, {})) < MOST_NAMES:
            names[name] = None

    def add_unread(self, param: str, fields: RequestFields) -> None:
        for name in fields.model_extra or ():
            if name not in HARMLESS_INSIDE:
                self.add(NoticeCode.FIELD_IGNORED, f"{param}.{name}")

    def stand_in(self, kind: str) -> str:
        """A placeholder for part of a tool's result. An error would recur in every later turn."""
        self.add(NoticeCode.CONTENT_IGNORED, kind)
        return f"[{kind[:50]} left out]"

    def notices(self) -> tuple[Notice, ...]:
        return tuple(
            Notice(code, f"{OMISSIONS[code]}: {', '.join(map(repr, names))[:500]}.")
            for code, names in self._names.items()
        )
