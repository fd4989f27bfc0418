from orchestrator.api.openai.media.image_store import KEEP_SECONDS, ImageStore


def test_an_image_expires():
    now = 0
    store = ImageStore(clock=lambda: now)
    name = store.add(b"png")
    now = KEEP_SECONDS - 1
    assert store.get(name) == b"png"
    now = KEEP_SECONDS
    assert store.get(name) is None


def test_the_oldest_make_room():
    store = ImageStore(max_bytes=10)
    names = [store.add(b"four") for _ in range(4)]
    assert [store.get(name) for name in names] == [None, None, b"four", b"four"]
