"""Inspect, the memory forecast, and the list of models."""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.gallery.mock_hub import serving
from tests.gallery.sites import host, model, publish
from tests.support.models.miniature import write_miniature
from tests.support.models.projector import picture, write_projector
from tests.support.server import podium, running_server
from tests.web.pages import ask, button, inspect, item, open_chat, wait_until_saved

pytestmark = pytest.mark.slow

OVERFLOWING = """() => [...document.querySelectorAll('html, main, .dialog-body')]
    .filter(one => one.scrollWidth > one.clientWidth).map(one => one.className)"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    path = tmp_path_factory.mktemp("made") / "zebra.gguf"
    write_miniature(path, "gemma3")
    with serving({}) as site:
        file = host(site, path.name, path.read_bytes())
        marked = {"description": "# **Fine** [stripes](https://example.com) <br>", "size": "5MB"}
        publish(site, model("zebra-2", file), model("zebra", file) | marked)
        yield site


@pytest.fixture(scope="module")
def server(tmp_path_factory, site):
    flags = ["--context-size", "2000", "--galleries", f"{site.url}/index.yaml"]
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    with running_server(tmp_path_factory.mktemp("models"), *flags, env=variables) as server:
        yield server


def row(dialog, name):
    return dialog.get_by_role("row").filter(
        has=dialog.page.get_by_role("rowheader", name=name, exact=True)
    )


def test_a_turn_keeps_the_account_of_its_own_time(page, server):
    name = server.add_puppet(["Hi", "[1]", "!"], {"name": "cut", "cutstrings": [r"\[\d\]"]})
    rules = " ".join(f"Rule {n} holds." for n in range(20))
    open_chat(page, server, name)
    button(page, "Settings").click()
    page.get_by_label("Seed").fill("18446744073709551615")
    page.get_by_label("System prompt").fill(f"It is Monday. {rules}")
    first = ask(page, "One")
    page.get_by_label("System prompt").fill(f"It is Friday. {rules}")
    path = server.folder / "cut.yaml"
    path.write_text(path.read_text().replace("temperature: 0", "temperature: 0.1"))
    second = ask(page, "Two")

    dialog = inspect(page, first)
    expect(row(dialog, "temperature")).to_have_text("temperature0cut.yaml:6")
    expect(row(dialog, "context_size")).to_have_text("context_size2000--context-size")
    expect(row(dialog, "seed")).to_have_text("seed18446744073709551615request")
    expect(row(dialog, "system_prompt")).to_have_text(re.compile("Monday.*request$"))
    expect(dialog.get_by_label("What was removed")).to_contain_text("cutstrings[0][1]cut.yaml:2")
    page.keyboard.press("Escape")

    dialog = inspect(page, second)
    expect(row(dialog, "temperature")).to_contain_text("0.1")
    cache = dialog.get_by_label("The cache")
    expect(cache).to_contain_text(re.compile(r"reused [1-9].*message 1 \(system\), after 6 char"))
    expect(cache).to_contain_text(re.compile("was.*Monday.*now.*Friday"))
    expect(dialog.locator(".differs")).to_have_count(1)
    page.set_viewport_size({"width": 360, "height": 2000})
    assert page.evaluate(OVERFLOWING) == []


def edit(turn, question):
    button(turn, "Edit").click()
    turn.get_by_label("Question").fill(question)
    button(turn, "Resend").click()


def attach_picture(page):
    file = {"name": "a.png", "mimeType": "image/png", "buffer": picture()}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.locator(".attached")).to_be_visible()


def test_a_picture_stands_in_its_place(page, server):
    weights = server.folder / "sees.gguf"
    write_miniature(weights, "gemma3")
    write_projector(server.folder / "mmproj-sees.gguf", weights, "gemma3")
    name = server.add_model(weights.name, mmproj="mmproj-sees.gguf", parameters={"max_tokens": 2})
    server.post("/v1/backend/load", model=name)
    open_chat(page, server, name)
    attach_picture(page)

    token = inspect(page, ask(page, "What is it?")).locator(".token.media")

    expect(token).to_have_text(re.compile(r"picture, 96.64, \d+ tokens"))
    expect(token.get_by_role("img")).to_have_attribute("width", "192")

    page.keyboard.press("Escape")
    second = ask(page, "And?")
    expect(inspect(page, second).locator(".token.media.cached")).to_be_visible()

    # Undo saves the second turn again while a later one has the same picture, which then goes.
    page.keyboard.press("Escape")
    attach_picture(page)
    third = ask(page, "Once more")
    edit(second, "Well?")
    button(page, "Undo").click()
    expect(page.locator(".question")).to_have_text(["What is it?", "And?", "Once more"])
    edit(third, "Again")
    wait_until_saved(page, "What is it?", "And?", "Again")
    page.reload()
    expect(inspect(page, second).locator(".token.media canvas")).to_be_visible()


def test_the_gallery_finds_an_entry_and_says_whether_it_fits(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/#/gallery")
    page.get_by_label("Search", exact=True).fill("zebra")
    expect(page.locator(".cards h3")).to_have_text(["zebra", "zebra-2"])
    page.get_by_label("Show", exact=True).select_option("Runs here")
    expect(page.locator(".cards .summary")).to_have_text(["Fine stripes"])

    button(page, "zebra").click()

    memory = page.get_by_role("dialog").get_by_label("Memory")
    expect(memory).to_contain_text("MB at a context of 2,000 tokens. It fits here")
    assert page.evaluate(OVERFLOWING) == []


def test_the_list_follows_the_folder_and_removes_an_install_by_url(page, server, site):
    page.set_viewport_size({"width": 360, "height": 1100})
    own, logged = server.add_puppet(["Hi"]), server.log.count("path=/v1/models ")
    page.goto(f"{server.url}/#/models")
    expect(button(item(page, own), "Load")).to_be_visible()

    podium(
        "models", "install", f"{site.url}/zebra.gguf", "--name", "a", "--models-path", server.folder
    )
    installed = item(page, "a")
    expect(button(installed, "Remove")).to_be_visible()
    expect(button(page, "Remove")).to_have_count(1)
    assert page.evaluate(OVERFLOWING) == []
    button(installed, "Remove").click()
    button(page.get_by_role("dialog"), "Remove").click()

    expect(installed).to_have_count(0)
    assert server.log.count("path=/v1/models ") <= logged + 1  # its polls are left out
    assert not (server.folder / "zebra.gguf").exists()


def test_a_refused_key_is_told_without_headers(page, server):
    error = {"code": "invalid_api_key", "message": "Send `x-api-key: KEY`."}
    page.route("**/v1/models", lambda route: route.fulfill(status=401, json={"error": error}))
    page.goto(server.url)

    button(page.get_by_role("dialog"), "Close").click()

    expect(page.get_by_role("alert")).to_contain_text("This server needs a key. Try again to enter")
