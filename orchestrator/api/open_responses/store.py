"""The responses that a later request can name. They live in memory, and the oldest go first."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from sys import getsizeof

MAX_RESPONSES = 1000
MAX_BYTES = 64 * 2**20


class StoredTurn:
    """What one response added to a conversation. Each item is JSON, and is kept once."""

    def __init__(
        self, earlier: "StoredTurn | None", items: Iterable[bytes], key_name: str = ""
    ) -> None:
        self.earlier = earlier
        # The key that wrote all of the conversation so far, or None if several did.
        self.author: str | None = key_name if not earlier or earlier.author == key_name else None
        self.items = tuple(items)
        self.num_bytes = getsizeof(self.items) + sum(map(getsizeof, self.items))
        self.chain_bytes: int = self.num_bytes + (earlier.chain_bytes if earlier else 0)
        self.num_holders = 0  # its response while that is stored, and the held turns after it

    def history(self) -> list[bytes]:
        turns = [self]
        while earlier := turns[-1].earlier:
            turns.append(earlier)
        return [item for turn in reversed(turns) for item in turn.items]


@dataclass(frozen=True)
class StoredResponse:
    body: bytes
    turn: StoredTurn
    output: Mapping[str, bytes]  # those of the turn's items that the model wrote, by id


class ResponseStore:
    """A response that is dropped leaves its turn behind for as long as a later one needs it."""

    def __init__(self, max_responses: int = MAX_RESPONSES, max_bytes: int = MAX_BYTES) -> None:
        self.num_bytes = 0
        self.terms = (
            f"Podium keeps the {max_responses} responses that were last used, up to "
            f"{max_bytes / 2**20:g} MB, until it stops, and none that had store: false."
        )
        self._max_responses = max_responses
        self._max_bytes = max_bytes
        self._responses: OrderedDict[str, StoredResponse] = OrderedDict()
        self._owners: dict[str, str] = {}  # a response's id for each output item's

    def get(self, identifier: str) -> StoredResponse | None:
        if stored := self._responses.get(identifier):
            self._responses.move_to_end(identifier)
        return stored

    def item(self, identifier: str) -> bytes | None:
        stored = self.get(self._owners.get(identifier, ""))
        return stored.output[identifier] if stored else None

    def add(self, identifier: str, stored: StoredResponse) -> bool:
        """False if its conversation alone is over the limit. Nothing is dropped for it then."""
        if len(stored.body) + stored.turn.chain_bytes > self._max_bytes:
            return False
        self._responses[identifier] = stored
        self._owners |= dict.fromkeys(stored.output, identifier)
        self.num_bytes += len(stored.body)
        self._hold(stored.turn)
        while len(self._responses) > self._max_responses or self.num_bytes > self._max_bytes:
            self.remove(next(iter(self._responses)))
        return True

    def remove(self, identifier: str) -> bool:
        if not (stored := self._responses.pop(identifier, None)):
            return False
        for item in stored.output:
            del self._owners[item]
        self.num_bytes -= len(stored.body)
        self._release(stored.turn)
        return True

    def _hold(self, turn: StoredTurn | None) -> None:
        while turn:
            turn.num_holders += 1
            if turn.num_holders > 1:
                return
            self.num_bytes += turn.num_bytes
            turn = turn.earlier

    def _release(self, turn: StoredTurn | None) -> None:
        while turn:
            turn.num_holders -= 1
            if turn.num_holders:
                return
            self.num_bytes -= turn.num_bytes
            turn = turn.earlier
