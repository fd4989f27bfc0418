"""Installs that stall, stop and resume: on the page, over HTTP and on the command line."""

import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from gallery.store.record import read_record
from tests.gallery.sites import gguf_of, host, model, model_requests, publish, tree
from tests.gallery.stalls import stalling_site
from tests.support.server import podium, running_server
from tests.support.waiting import eventually
from tests.web.pages import button, card_of, item

pytestmark = pytest.mark.slow

WEIGHTS = gguf_of(bytes(4_000_000 - 64))
NAMES = ["alpha", "beta", "gamma", "twin"]


@pytest.fixture(scope="module")
def shared_site():
    with stalling_site() as site:
        publish(site, model("twin", host(site, "other.gguf")))
        site.files["lab.yaml"] = site.files["index.yaml"]
        half = host(site, "half.gguf", WEIGHTS[:2_000_000]) | {"sha256": ""}
        entries = [model(name, host(site, f"{name}.gguf", WEIGHTS)) for name in NAMES]
        publish(site, *entries, model("half", half))
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.go_on.clear()
    yield shared_site
    shared_site.go_on.set()


@pytest.fixture(scope="module")
def environment(shared_site, tmp_path_factory):
    indexes = {"team": "index", "lab": "lab", "gone": "absent"}
    galleries = [{"name": k, "url": f"{shared_site.url}/{v}.yaml"} for k, v in indexes.items()]
    return os.environ | {
        "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache")),
        "no_proxy": "127.0.0.1",
        "PODIUM_GALLERIES": json.dumps(galleries),
    }


@pytest.fixture(scope="module")
def server(tmp_path_factory, environment):
    with running_server(tmp_path_factory.mktemp("models"), env=environment) as server:
        yield server


def row(page, name):
    return item(page.get_by_label("Unfinished installs"), name)


def confirm(page, place, verb):
    button(place, verb).click()
    button(page.get_by_role("dialog"), verb).click()


def unfinished(server):
    return {one["name"]: one for one in server.http.get("/models/unfinished").json()}


def stalled(server, name, /, **body):
    job = server.whole("/models/apply", **{"id": name} | body)["status"]
    eventually(lambda: unfinished(server).get(name, {}).get("size_bytes") == 2_000_000)
    return job


def outcome(server, job):
    eventually(lambda: server.http.get(job).json()["processed"])
    return server.http.get(job).json()


def test_a_stalled_install_is_shown_cancelled_and_resumed(page, server, site):
    stalled(server, "mine", id="alpha", name="mine", overrides={"context_size": 77})
    page.goto(f"{server.url}/#/gallery")
    expect(row(page, "mine")).to_contain_text("2.0 MB of 4.0 MB")

    button(row(page, "mine"), "Cancel").click()
    expect(button(row(page, "mine"), "Resume")).to_be_focused()
    expect(row(page, "mine")).to_contain_text("stopped · 2.0 MB on disk")

    site.go_on.set()
    button(row(page, "mine"), "Resume").click()
    expect(card_of(page, "alpha")).to_contain_text("Installed")
    expect(page.get_by_label("Unfinished installs")).to_be_hidden()
    assert model_requests(site)[-1].range == "bytes=2000000-"
    assert "context_size: 77" in (server.folder / "mine.yaml").read_text()


def test_discard_and_remove_stop_a_stalled_install_and_wait_for_no_other(page, server, site):
    before = tree(server.folder)
    running = stalled(server, "beta")
    waiting = server.whole("/models/apply", id="gamma")["status"]

    assert outcome(server, server.whole("/models/delete/gamma")["status"])["error"] is None
    assert outcome(server, waiting)["cancelled"]
    page.goto(f"{server.url}/#/gallery")
    confirm(page, row(page, "beta"), "Discard")
    expect(page.get_by_label("Unfinished installs")).to_be_hidden()
    assert outcome(server, running)["cancelled"]

    running = stalled(server, "beta")
    assert outcome(server, server.whole("/models/delete/beta")["status"])["error"] is None
    assert outcome(server, running)["cancelled"]
    assert tree(server.folder) == before


def test_only_the_entry_that_was_installed_says_so_and_can_be_removed(page, server, site):
    site.go_on.set()
    page.goto(f"{server.url}/#/gallery")
    twins = card_of(page, "twin")
    team, lab = (
        twins.filter(has=page.get_by_text(f"From {name}", exact=True)) for name in ("team", "lab")
    )
    button(lab, "Install").click()
    expect(lab).to_contain_text("Installed")
    expect(button(team, "Install")).to_be_visible()

    refused = outcome(server, server.whole("/models/delete/team@twin")["status"])
    assert "came from lab@twin" in refused["error"]
    assert read_record(server.folder / "._gallery_twin.yaml").source == "lab@twin"
    confirm(page, lab, "Remove")
    expect(button(lab, "Install")).to_be_visible()
    assert not (server.folder / "other.gguf").exists()


def test_a_namesake_is_installed_under_another_name(page, server, site):
    site.go_on.set()
    outcome(server, server.whole("/models/apply", id="lab@twin")["status"])
    page.goto(f"{server.url}/#/gallery")
    team = card_of(page, "twin").filter(has_text="From team")

    button(team, "Install").click()
    expect(page.get_by_role("dialog").get_by_label("Name")).to_have_value("twin-team")
    page.keyboard.press("Enter")

    expect(team.get_by_role("link")).to_have_attribute("href", "#/chat?model=twin-team")
    confirm(page, team, "Remove")
    expect(button(team, "Install")).to_be_visible()
    assert read_record(server.folder / "._gallery_twin.yaml").source == "lab@twin"
    assert outcome(server, server.whole("/models/delete/twin")["status"])["error"] is None


def test_an_unreadable_gallery_and_half_a_file_are_reported(page, server, site):
    site.go_on.set()
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/#/gallery")
    expect(page.get_by_label("Gallery gone")).to_contain_text("answered 404")
    card = card_of(page, "half")
    button(card, "Install").click()
    expect(card.get_by_role("alert")).to_contain_text("is incomplete: it has 2,000,000 bytes")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    outcome(server, server.whole("/models/delete/half")["status"])  # others expect none unfinished


@contextmanager
def silent_downloads(folder, count):
    """Models whose YAML names a host that never answers. The host's connections tell who waits."""
    with socket.create_server(("127.0.0.1", 0), backlog=count) as listener:
        listener.settimeout(30)
        for number in range(count):
            uri = f"http://127.0.0.1:{listener.getsockname()[1]}/{number}.gguf"
            config = {"name": f"s{number}", "parameters": {"model": uri}}
            (folder / f"s{number}.yaml").write_text(json.dumps(config))
        yield listener
        for number in range(count):
            (folder / f"s{number}.yaml").unlink()


def test_stalls_delay_no_route_and_no_stop_and_a_restart_forgets_nothing(
    page, tmp_path, site, environment
):
    count = 33  # Python's shared pool has at most 32 threads
    with (
        silent_downloads(tmp_path, count) as listener,
        running_server(tmp_path, env=environment) as server,
        ThreadPoolExecutor(count) as clients,
    ):
        job = stalled(server, "alpha")
        server.whole("/models/apply", id="beta")
        server.whole("/models/apply", id="gamma")
        asked = [
            clients.submit(server.post, "/v1/completions", model=f"s{number}", prompt="Hi")
            for number in range(count)
        ]
        connections = [listener.accept()[0] for _ in range(count)]
        assert server.http.get("/v1/models", timeout=20).status_code == 200
        server.process.terminate()
        server.process.wait(20)  # less than the drain's limit, and than a download's
        assert {one.result().status_code for one in asked} == {503}
        for connection in connections:
            connection.close()

    def models(*arguments):
        run = podium("models", *arguments, "--models-path", tmp_path, env=environment)
        assert run.returncode == 0, run.stderr
        return " ".join(run.stdout.split())

    # As the released version left one: the partial file, and no request.
    shutil.copytree(tmp_path / ".install-alpha/files", tmp_path / ".install-old/files")
    assert "alpha unfinished 2 MB `podium models resume alpha`" in models("list")
    models("discard", "old")
    site.go_on.set()
    models("resume", "gamma")
    (tmp_path / ".install-alpha/request.json").unlink()
    with running_server(tmp_path, env=environment) as server:
        assert server.http.get(f"/models/jobs/{job.rpartition('/')[2]}").json()["interrupted"]
        page.goto(f"{server.url}/#/gallery")
        expect(row(page, "beta")).to_contain_text("The server was stopped")
        confirm(page, row(page, "beta"), "Discard")
        button(row(page, "alpha"), "Resume").click()
        expect(page.get_by_label("Unfinished installs")).to_be_hidden()
        assert model_requests(site)[-1].range == "bytes=2000000-"
    made = ("._gallery_{}.yaml", "{}.gguf", "{}.yaml")
    assert set(tree(tmp_path)) == {one.format(name) for one in made for name in ("alpha", "gamma")}
