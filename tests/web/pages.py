"""What a person does on the web page."""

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


def open_chat(page, server, model):
    page.goto(f"{server.url}/#/chat?model={model}")
    expect(page.get_by_label("Model", exact=True)).to_have_value(model)


def ask(page, question, state="done"):
    """The turn, once it is in that state."""
    count = page.locator(".turn").count()
    page.get_by_label("Message").fill(question)
    page.keyboard.press("Enter")
    turn = page.locator(".turn").nth(count)
    expect(turn).to_have_attribute("data-state", state)
    return turn


def inspect(page, turn):
    button(turn, "Inspect").click()
    dialog = page.get_by_role("dialog", name="Why did it say that?")
    expect(dialog.get_by_label("Why it ended")).to_be_visible()
    return dialog


def wait_until_saved(page, *states):
    eventually(lambda: [turn["state"] for turn in page.evaluate(SAVED_TURNS)] == list(states))
