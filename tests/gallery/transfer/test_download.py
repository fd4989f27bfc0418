import hashlib

import pytest

from gallery.errors import GalleryError
from gallery.transfer.download import RemoteFile, download
from gallery.transfer.network import HttpClient
from gallery.transfer.trust import OPERATOR
from tests.gallery.mock_hub import COMMIT, REPOSITORY, WEIGHTS

BREAK = 100_000


@pytest.fixture(scope="module")
def client():
    with HttpClient(OPERATOR) as client:
        yield client


@pytest.fixture
def fetch(client, hub, folder):
    """Downloads the weights into the folder, and returns the progress that was reported."""
    content = hub.files[WEIGHTS]
    url = f"{hub.url}/{REPOSITORY}/resolve/{COMMIT}/{WEIGHTS}"
    remote = RemoteFile(url, len(content), hashlib.sha256(content).hexdigest())

    def fetch():
        progress = []
        download(client, remote, folder / WEIGHTS, progress.append)
        assert {path.name: path.read_bytes() for path in folder.iterdir()} == {WEIGHTS: content}
        return progress

    return fetch


def test_a_dropped_connection_is_picked_up_where_it_broke(hub, fetch):
    hub.weights_break_at, hub.breaks_once = BREAK, True
    progress = fetch()
    assert [request.range for request in hub.requests] == [None, f"bytes={BREAK}-"]
    assert progress == sorted(progress)
    assert BREAK in progress


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_failed_download_is_finished_by_the_next(hub, fetch, folder, honours_range):
    hub.weights_break_at, hub.honours_range = BREAK, honours_range
    with pytest.raises(GalleryError, match="will resume"):
        fetch()
    assert not (folder / WEIGHTS).exists()

    hub.weights_break_at, hub.requests = None, []
    progress = fetch()
    assert [request.range for request in hub.requests] == [f"bytes={BREAK}-"]
    assert (progress[0] > BREAK) == honours_range


@pytest.mark.parametrize("name", [WEIGHTS, f"{WEIGHTS}.partial"])
@pytest.mark.parametrize("size", [10, 1_000_000])
def test_damaged_leftovers_are_replaced(hub, fetch, folder, name, size):
    (folder / name).write_bytes(b"x" * size)
    fetch()
    assert hub.requests[-1].range is None


def test_a_finished_download_is_not_repeated(hub, fetch):
    fetch()
    fetch()
    assert len(hub.requests) == 1


@pytest.mark.parametrize(
    "spoil",
    [lambda good: good[::-1], lambda good: good[:-1], lambda good: good * 2],
    ids=["different", "shorter", "longer"],
)
def test_wrong_bytes_fail_the_checksum_and_are_discarded(hub, fetch, folder, spoil):
    hub.served_instead[WEIGHTS] = spoil(hub.files[WEIGHTS])
    with pytest.raises(GalleryError, match="checksum"):
        fetch()
    assert not list(folder.iterdir())
