"""From a part's base64 or URL to its bytes."""

import asyncio
import base64
import random
from urllib.parse import quote

import pytest

from gallery.transfer import network
from gallery.transfer.trust import TrustPolicy
from orchestrator.api.common.content import with_content
from orchestrator.conversation import Conversation, Media, Message
from orchestrator.errors import InvalidRequest
from orchestrator.service.text.media_input import base64_text
from orchestrator.service.text.media_input.loader import MediaLoader
from orchestrator.service.text.media_input.settings import MediaSettings
from tests.support.media_site import media_site

FILE = random.Random(0).randbytes(100)


def conversation_of(*sources):
    media = [Media("image", source, f"part[{n}]") for n, source in enumerate(sources)]
    return Conversation((with_content(Message("user"), media),))


def load(*sources, **settings):
    loaded = asyncio.run(MediaLoader(MediaSettings(**settings)).load(conversation_of(*sources)))
    return [media.data for media in loaded.media]


def refusal(*sources, **settings):
    with pytest.raises(InvalidRequest) as caught:
        load(*sources, **settings)
    assert caught.value.param == f"part[{len(sources) - 1}]"
    assert caught.value.param in caught.value.message or "--max-media" in caught.value.message
    return caught.value.message


@pytest.fixture(scope="module")
def sites():
    with media_site(cat=FILE) as allowed, media_site(cat=FILE) as private:
        yield allowed, private


@pytest.fixture
def site(sites, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sites[0].requests.clear()
    sites[0].trust = TrustPolicy(hosts=(sites[0].host,))
    return sites[0]


@pytest.mark.parametrize("chunk_chars", [7, 2**18])
@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_base64_is_read_however_it_is_spelled(monkeypatch, chunk_chars, size):
    monkeypatch.setattr(base64_text, "CHUNK_CHARS", chunk_chars)
    file = FILE[:size]
    plain, wrapped = base64.b64encode(file).decode(), base64.encodebytes(file).decode()
    texts = [plain, plain.rstrip("="), wrapped, wrapped.replace("\n", "\r\n")]
    texts += [base64.urlsafe_b64encode(file).decode(), quote(wrapped, safe="")]
    heads = ["", "data:image/png;base64,", " DATA:text/plain;charset=utf-8;base64,", "data:,"]

    assert set(load(*(head + text for head in heads for text in texts))) == {file}


def test_other_tasks_run_while_a_large_file_is_decoded():
    async def count_turns():
        loading = asyncio.create_task(
            MediaLoader(MediaSettings()).load(conversation_of("A" * 2**22))
        )
        turns = 0
        while not loading.done():
            turns += 1
            await asyncio.sleep(0)
        return turns, len(loading.result().media[0].data)

    turns, size = asyncio.run(count_turns())

    assert turns >= 16
    assert size == 3 * 2**20


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("", "is empty"),
        ("data:image/png;base64,", "is empty"),
        ("data:image/png;base64,AAAAA", "valid base64"),
        ("data:image/png;base64,AA==AAAA", "valid base64"),
        ("data:image/png;base64,ÄÄÄÄ", "valid base64"),
        ("data:image/png", "valid base64"),
        ("cat.png", "valid base64"),
        ("FILE:///cat.png", "file: URL"),
        ("blob:1234", "blob: URL"),
        ("http://", "could not be fetched"),
        ("http://[", "could not be fetched"),
        ("http://127.0.0.1:99999/", "no such port"),
    ],
)
def test_anything_else_is_refused_by_its_part(source, says):
    assert says in refusal("AAAA", source)


def test_the_limits_are_exact_and_hold_for_all_parts_together():
    half = base64.b64encode(bytes(2**19)).decode()

    assert len(load(half, half, max_megabytes=1, max_count=2)) == 2
    assert "--media-limit" in refusal(half, half, "AA", max_megabytes=1)
    assert "--max-media" in refusal("AA", "AA", "AA", max_count=2)


def test_a_url_is_fetched_through_a_redirect_and_only_once(site):
    loader = MediaLoader(MediaSettings(trust=site.trust))
    conversation = conversation_of(f"{site.url}/redirect?/cat")

    for _ in range(2):  # as after a worker's death
        assert asyncio.run(loader.load(conversation)).media[0].data == FILE

    assert [path for path, _ in site.requests] == ["/redirect?/cat", "/cat"]


def test_a_private_address_is_not_reached_by_any_way(site, sites, monkeypatch):
    private = sites[1]

    for url in (f"{private.url}/cat", f"{site.url}/redirect?{private.url}/cat"):
        assert "--allowed-download-hosts" in refusal(url, trust=site.trust)
    monkeypatch.setattr(network, "look_up", lambda _: [])  # as if the first answer had been fine
    assert "--allowed-download-hosts" in refusal(f"{private.url}/cat")

    assert private.requests == []


@pytest.mark.parametrize(
    ("path", "settings", "says"),
    [
        ("dog", {}, "answered 404"),
        ("loop", {}, "redirects more than"),
        ("redirect?file:///cat.png", {}, "away from http(s)"),
        ("endless", {"max_megabytes": 1}, "--media-limit"),
        ("stalled", {"fetch_seconds": 0.05}, "--media-timeout"),
    ],
)
def test_a_site_that_misbehaves_is_the_parts_fault(site, path, settings, says):
    message = refusal(f"http://me:secret@{site.host}/{path}", trust=site.trust, **settings)

    assert says in message
    assert "secret" not in message


def test_fetching_can_be_turned_off(site):
    assert "--disable-media-urls" in refusal(f"{site.url}/cat", trust=site.trust, fetches=False)
    assert site.requests == []


def test_a_client_does_not_get_the_use_of_the_hubs_token(site, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    monkeypatch.setenv("HF_TOKEN", "the-operators")

    assert load(f"{site.url}/cat") == [FILE]
    assert "authorization" not in site.requests[0][1]
