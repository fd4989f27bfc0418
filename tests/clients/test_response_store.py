import random

from orchestrator.api.open_responses.store import ResponseStore, StoredResponse, StoredTurn


def add(store, name, after=None, size=1000):
    item = name.encode().ljust(size)
    turn = StoredTurn(after and after.turn, [item])
    stored = StoredResponse(b"{}", turn, {f"item-{name}": item})
    return stored if store.add(name, stored) else None


def test_the_response_that_was_used_longest_ago_goes_first():
    store = ResponseStore(max_responses=2)
    first, _ = add(store, "a"), add(store, "b")
    store.item("item-a")

    add(store, "c")

    assert (store.get("a"), store.get("b"), store.item("item-b")) == (first, None, None)


def test_a_chain_longer_than_the_store_keeps_its_history_once():
    store, last = ResponseStore(max_responses=10), None
    for number in range(5000):
        last = add(store, str(number), last)

    assert [int(item) for item in last.turn.history()] == list(range(5000))
    assert 5000 * 1000 < store.num_bytes < 5000 * 1200


def test_a_conversation_that_cannot_fit_pushes_nothing_out():
    store = ResponseStore(max_bytes=3000)
    first = add(store, "a")

    assert add(store, "b", first, size=2000) is None
    assert store.get("a") is first


def test_the_bytes_counted_are_those_held_whatever_happens():
    chance, store, everything = random.Random(0), ResponseStore(8, 20_000), {}
    for name in map(str, range(400)):
        # It may follow a response that was dropped while the model was still writing.
        after = chance.choice([None, *list(everything.values())[-12:]])
        everything[name] = add(store, name, after, chance.randrange(4000))
        if chance.random() < 0.3:
            store.remove(str(int(name) - chance.randrange(5)))

        kept = list(filter(None, map(store.get, everything)))
        turns = set()
        for turn in (stored.turn for stored in kept):
            while turn:
                turns.add(turn)
                turn = turn.earlier
        assert store.num_bytes == sum(turn.num_bytes for turn in turns) + 2 * len(kept) <= 20_000
        assert len(kept) <= 8
