"""The one way in which a template fails."""


class GoTemplateError(Exception):
    """A template does not parse, fails on its data, or passes a limit."""

    def __init__(self, reason: str, line: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.line = line

    def __str__(self) -> str:
        return self.reason if self.line is None else f"line {self.line}: {self.reason}"


MAX_DEPTH = 100


def check_depth(depth: int, what: str) -> None:
    if depth > MAX_DEPTH:
        raise GoTemplateError(f"{what} nested deeper than the limit of {MAX_DEPTH}")
