"""What the chat keeps in the browser."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.nginx import running_nginx
from tests.support.streams import add_endless
from tests.support.waiting import eventually
from tests.web.pages import (
    SAVED_TURNS,
    ask,
    button,
    inspect,
    open_chat,
    wait_for_chat,
    wait_until_saved,
)

pytestmark = pytest.mark.slow

# What the page of each of these commits left in sessionStorage.
STORED = sorted(Path(__file__).with_name("stored").glob("*.json"))
FULL = """{
    const put = IDBObjectStore.prototype.put;
    window.full = true;
    IDBObjectStore.prototype.put = function (...rest) {
        if (full) throw new DOMException("", "QuotaExceededError");
        return put.apply(this, rest);
    };
}"""
REFUSED = "IDBFactory.prototype.open = () => { throw new DOMException('', 'SecurityError') }"


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["Hi"])


def titles(page):
    return page.locator(".conversations .title")


def act_on(page, title, verb):
    row = page.locator(".conversations li", has_text=title)
    row.hover()
    button(row, verb).click()


def test_conversations_are_listed_searched_renamed_and_deleted(page, server, model):
    open_chat(page, server, model)
    ask(page, "About <b>zebras</b>")
    ask(page, "And their Stripes")
    button(page, "New chat").click()
    ask(page, "About owls")
    expect(titles(page)).to_have_text(["About owls", "About <b>zebras</b>"])

    page.get_by_role("searchbox").fill("stripes hi")
    expect(titles(page)).to_have_text(["About <b>zebras</b>"])
    titles(page).click()
    expect(page.locator(".turn")).to_have_count(2)
    page.get_by_role("searchbox").clear()

    act_on(page, "zebras", "Rename")
    page.keyboard.type("Horses\n")
    expect(button(page, "Horses")).to_be_focused()
    act_on(page, "Horses", "Delete")
    expect(page.locator(".turn")).to_have_count(0)
    button(page, "Undo").click()
    expect(page.locator(".turn")).to_have_count(2)

    other = page.context.new_page()
    other.goto(server.url)
    expect(titles(other)).to_have_text(["About owls", "Horses"])
    other.clock.install()
    act_on(other, "owls", "Delete")
    expect(titles(page)).to_have_text(["Horses"])
    other.clock.fast_forward("02:00")
    wait_until_saved(page, "About <b>zebras</b>", "And their Stripes")


def test_two_tabs_add_to_one_conversation(page, server, model):
    open_chat(page, server, model)
    ask(page, "One")
    wait_until_saved(page, "One")
    other = page.context.new_page()
    open_chat(other, server, model)
    titles(other).click()
    expect(other.locator(".content")).to_have_text(["Hi"])

    ask(other, "Two")
    expect(page.locator(".content")).to_have_text(["Hi", "Hi"])
    ask(page, "Three")

    expect(other.locator(".question")).to_have_text(["One", "Two", "Three"])


def test_a_reply_is_saved_as_it_grows_and_outlives_a_reload(page, server):
    open_chat(page, server, add_endless(server))
    turn = ask(page, "Sing", state="streaming")
    eventually(lambda: any(one["content"] for one in page.evaluate(SAVED_TURNS)))
    page.get_by_label("Message").fill("A draft")

    page.reload()

    expect(turn).to_have_attribute("data-state", "stopped")
    expect(turn.locator(".content")).to_contain_text("la")
    expect(page.get_by_label("Message")).to_have_value("A draft")


def test_each_path_of_a_host_has_its_own_even_on_plain_http(page, server, model):
    # What a browser offers only over HTTPS and on localhost.
    page.add_init_script(
        "delete Crypto.prototype.randomUUID; delete Crypto.prototype.subtle;"
        "for (const name of ['clipboard', 'locks', 'storage']) delete Navigator.prototype[name]"
    )
    with running_nginx(server) as url:
        page.goto(f"{url}/llm/#/chat?model={model}")
        wait_for_chat(page, model)
        expect(ask(page, "Hello")).to_contain_text("Hi")
        wait_until_saved(page, "Hello")
        page.reload()
        expect(page.locator(".content")).to_have_text("Hi")

        page.goto(url)
        expect(page.get_by_text("Ask anything")).to_be_visible()
        expect(titles(page)).to_have_count(0)


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_the_conversation_of_an_earlier_page_is_carried_over_once(page, server, model, file):
    page.goto(f"{server.url}/healthz")
    page.evaluate("text => sessionStorage.setItem('podium:/:chat', text)", file.read_text())

    open_chat(page, server, model)
    eventually(lambda: page.evaluate("sessionStorage.getItem('podium:/:chat')") is None)
    page.reload()

    expect(titles(page)).to_have_text(["Is it?"])
    for old, new in zip(json.loads(file.read_text()), page.evaluate(SAVED_TURNS), strict=True):
        state = "stopped" if old["state"] == "waiting" else old["state"]
        assert {key: new[key] for key in old} == old | {"state": state}
    dialog = inspect(page, page.locator(".turn").first)
    expect(dialog.get_by_label("What it read")).to_contain_text("Is·it?")
    page.keyboard.press("Escape")
    expect(ask(page, "Go on").locator(".content")).to_have_text("Hi")


def test_a_refused_store_is_told_and_the_earlier_conversation_stays(page, server, model):
    page.goto(f"{server.url}/healthz")
    page.evaluate("text => sessionStorage.setItem('podium:/:chat', text)", STORED[0].read_text())
    page.add_init_script(REFUSED)

    open_chat(page, server, model)

    expect(page.get_by_text("does not let the page save")).to_be_visible()
    expect(page.locator(".turn")).to_have_count(3)
    expect(ask(page, "Go on").locator(".content")).to_have_text("Hi")
    assert page.evaluate("sessionStorage.getItem('podium:/:chat')") == STORED[0].read_text()


def test_a_full_store_is_told_and_catches_up_when_there_is_room(page, server, model):
    page.add_init_script(FULL)
    open_chat(page, server, model)
    ask(page, "One")
    expect(page.get_by_text("storage is full")).to_be_visible()

    page.evaluate("full = false")
    ask(page, "Two")

    wait_until_saved(page, "One", "Two")
    expect(page.get_by_text("storage is full")).to_be_hidden()


def test_a_conversation_is_exported(page, server, model):
    open_chat(page, server, model)
    ask(page, "../Café?")
    files = {}

    for kind in ("Markdown", "JSON"):
        act_on(page, "Café", "Export")
        with page.expect_download() as download:
            button(page, kind).click()
        files[download.value.suggested_filename] = download.value.path().read_text()

    markdown, data = files.values()
    assert [name[-3:] for name in files] == [".md", "son"]
    assert markdown == f"# ../Café?\n\n## You\n\n../Café?\n\n## {model}\n\nHi\n"
    assert json.loads(data)["messages"] == [
        {"role": "user", "content": "../Café?"},
        {"role": "assistant", "content": "Hi"},
    ]
