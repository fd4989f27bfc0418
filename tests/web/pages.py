"""What a person does on the web page.

Playwright matches a name by any part of it, and rows and cards are named after models. So these
match whole names, and a test finds the same element whatever else the server holds.
"""

import re

from playwright.sync_api import expect

from tests.support.waiting import eventually

SAVED_TURNS = """async () => {
    const done = (request) => new Promise((resolve) => (request.onsuccess = resolve))
        .then(() => request.result);
    const database = await done(indexedDB.open(`podium:${location.pathname}:conversations`));
    return done(database.transaction("turns").objectStore("turns").getAll());
}"""


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def item(place, name):
    return place.get_by_role("listitem", name=name, exact=True)


def card_of(page, name):
    return page.get_by_role("article", name=name, exact=True)


def page_link(page, name):
    """Not one of the links of that name in a model's row or card."""
    return page.get_by_role("navigation", name="Pages").get_by_role("link", name=name, exact=True)


def go_to(page, name):
    page_link(page, name).click()
    expect(page_link(page, name)).to_have_attribute("aria-current", "page")


def open_chat(page, server, model):
    page.goto(f"{server.url}/#/chat?model={model}")
    wait_for_chat(page, model)


def wait_for_chat(page, model):
    """The page drops the address's query once it has chosen the model and its conversation."""
    expect(page).to_have_url(re.compile("#/chat$"))
    expect(page.get_by_label("Model", exact=True)).to_have_value(model)


def ask(page, question, state="done"):
    """The turn, once it is in that state."""
    count = page.locator(".turn").count()
    box = page.get_by_label("Message", exact=True)
    box.fill(question)
    box.press("Enter")
    turn = page.locator(".turn").nth(count)
    expect(turn).to_have_attribute("data-state", state)
    return turn


def inspect(page, turn):
    button(turn, "Inspect").click()
    dialog = page.get_by_role("dialog", name="Why did it say that?")
    expect(dialog.get_by_label("Why it ended")).to_be_visible()
    return dialog


def wait_until_saved(page, *questions):
    """With their whole replies. A reload before that would lose them."""

    def saved():
        return [(turn["question"], turn["state"]) for turn in page.evaluate(SAVED_TURNS)]

    eventually(lambda: saved() == [(question, "done") for question in questions])
