"""Fair shares: a worker's time is divided between keys, and then between a key's requests."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from backends.protocol import worker_pb2 as pb


class Owner(NamedTuple):
    """One request, with all of its choices."""

    key: str
    request: Hashable


def owner_of(caller: pb.Caller) -> Owner:
    return Owner(caller.key_name, caller.serial or object())


def shares_of(owners: Iterable[Owner]) -> dict[Owner, float]:
    """They add up to 1."""
    distinct = dict.fromkeys(owners)
    num_requests = Counter(owner.key for owner in distinct)
    return {owner: 1 / (len(num_requests) * num_requests[owner.key]) for owner in distinct}


class Balances:
    """How much work each request is owed. A newcomer is owed none, and owes none.

    Whatever is done for one request earns every other its share, so none is passed for ever.
    """

    def __init__(self) -> None:
        self._owed: dict[Owner, float] = {}

    def is_ahead(self, owner: Owner) -> bool:
        """Whether it has had more than its share."""
        return self._owed.get(owner, 0) < 0

    def keys_ahead(self) -> set[str]:
        owed: dict[str, float] = defaultdict(float)
        for owner, own in self._owed.items():
            owed[owner.key] += own
        return {key for key, total in owed.items() if total < 0}

    def time_to_earn(self, owner: Owner, share: float, cost: float) -> float:
        """Until it is owed `cost`. The least goes first, so short work passes long work."""
        return (cost - self._owed.get(owner, 0)) / share

    def settle(
        self, shares: Mapping[Owner, float], spent: Mapping[Owner, float], elapsed: float = 0
    ) -> None:
        """Each earns its share of `elapsed`, or else of all that was spent. Others are dropped."""
        if not elapsed and len(shares) == 1:
            self._owed = {}  # what it owed or was owed concerned requests that have left
            return
        rate = elapsed or sum(spent.values()) / (sum(shares.values()) or 1)
        self._owed = {
            owner: self._owed.get(owner, 0) + share * rate - spent.get(owner, 0)
            for owner, share in shares.items()
        }
