"""The recent prompts of each key, to compare new ones with. They are kept only in memory."""

import sys
from array import array
from collections import OrderedDict
from dataclasses import dataclass

from orchestrator.events import CacheAccount

MOST_PROMPTS = 100  # of one key for one model
MOST_BYTES = 32 * 2**20  # of all
LEAST_BYTES = 1024  # what a prompt takes beside its text and tokens


@dataclass(frozen=True, eq=False)
class PastPrompt:
    request_id: str
    files: object  # the model's, as its tokens mean nothing to another
    text: str
    tokens: "array[int]"
    stem_chars: int  # a prompt that starts with this much of it continues it
    account: CacheAccount

    @property
    def size(self) -> int:
        return sys.getsizeof(self.text) + sys.getsizeof(self.tokens) + LEAST_BYTES


class PromptHistory:
    def __init__(self) -> None:
        # By model and key, the least recently used first. So is each list.
        self._prompts: OrderedDict[tuple[str, str], list[PastPrompt]] = OrderedDict()
        self._size = 0

    def recent(self, model: str, key_name: str) -> list[PastPrompt]:
        """The latest first."""
        return self._prompts.get((model, key_name), [])[::-1]

    def add(
        self, model: str, key_name: str, prompt: PastPrompt, replaced: PastPrompt | None
    ) -> None:
        own = self._prompts.setdefault((model, key_name), [])
        self._prompts.move_to_end((model, key_name))
        if replaced in own or len(own) == MOST_PROMPTS:
            self._size -= own.pop(own.index(replaced) if replaced in own else 0).size
        own.append(prompt)
        self._size += prompt.size
        while self._size > MOST_BYTES:
            owner, oldest = next(iter(self._prompts.items()))
            self._size -= oldest.pop(0).size
            if not oldest:
                del self._prompts[owner]
