"""For the edits that need the whole text."""

from collections.abc import Callable


class BufferedFilter:
    """Holds everything, and edits it at the end."""

    def __init__(self, edit: Callable[[str], str]) -> None:
        self._edit = edit
        self._held: list[str] = []

    def feed(self, text: str) -> str:
        self._held.append(text)
        return ""

    def finish(self) -> str:
        held, self._held = self._held, []
        return self._edit("".join(held))
