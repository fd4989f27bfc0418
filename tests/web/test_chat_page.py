import re

import pytest
from playwright.sync_api import expect

from tests.support.streams import add_endless
from tests.support.waiting import eventually
from tests.web.pages import ask, button, go_to, inspect, open_chat

pytestmark = pytest.mark.slow


def test_what_a_model_says_stays_text(page, server):
    script = ["<img src=x onerror=alert(1)>", " [click](javascript:alert(2))", " ![a](//x/y.png)"]
    script += [" [fine](https://example.com/)", " <script>alert(3)</script>"]
    open_chat(page, server, server.add_puppet(script))
    alerts = []
    page.on("dialog", lambda dialog: alerts.append(dialog.message))

    turn = ask(page, "<img src=y onerror=alert(4)>")
    dialog = inspect(page, turn)

    expect(turn.locator(".content")).to_have_text("".join(script).replace(script[3], " fine"))
    assert [link.get_attribute("href") for link in turn.locator("a").all()] == [
        "https://example.com/"
    ]
    expect(dialog).to_contain_text("<img·src=x·onerror=alert(1)>")
    assert page.locator("main img, main script, dialog img").count() == 0
    assert alerts == []
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("() => { document.body.innerHTML = '<b>' }")


def test_reasoning_is_folded_and_warnings_and_figures_show(page, server):
    script = ["<think>", "Hmm", "</think>", "**Yes**", " it", " is"]
    open_chat(page, server, server.add_puppet(script, {"temprature": 1}))

    ask(page, "Is it?")
    turn = ask(page, "Is it really?")

    expect(turn.locator(".content strong")).to_have_text("Yes")
    expect(turn.get_by_text("Hmm")).to_be_hidden()
    turn.get_by_text("Reasoning").click()
    expect(turn.get_by_text("Hmm")).to_be_visible()
    expect(turn.locator(".notice.warning")).to_contain_text("temprature")
    expect(turn).to_contain_text(re.compile(r"[1-9]\d* of \d+ prompt tokens cached"))
    expect(inspect(page, turn)).to_contain_text("**Yes**·it·is<|im_end|>")


def test_stop_ends_the_work_and_retry_takes_the_new_settings(page, server):
    open_chat(page, server, add_endless(server))
    turn = ask(page, "Sing", state="streaming")
    expect(turn).to_contain_text("la-dila-di")

    button(page, "Stop").click()

    eventually(
        lambda: not any(m["queued"] for m in server.http.get("/backend/ps").json()["models"])
    )
    expect(turn).to_contain_text(re.compile(r"\d tokens/s"))
    expect(inspect(page, turn)).to_contain_text("You stopped it")
    page.keyboard.press("Escape")

    button(page, "Settings").click()
    page.get_by_label("System prompt").fill("Be brief")
    page.get_by_label("Max tokens").fill("3")
    button(turn, "Retry").click()

    expect(page.locator(".content")).to_have_text(["la-dila"])
    dialog = inspect(page, turn)
    expect(dialog.get_by_label("Why it ended")).to_contain_text("max_tokens, which is 3 in this")
    expect(dialog.get_by_label("What it read")).to_contain_text("system↵Be·brief")
    expect(dialog.get_by_role("row", name="max_tokens")).to_have_text("max_tokens3request")


@pytest.mark.parametrize(
    ("script", "config", "says"),
    [
        (["Hi"], {}, "As token 2 it wrote <|endoftext|>, an end token of its own."),
        (["Hi", " END", "!"], {"stopwords": [" END"]}, r"wrote ·END, which is set in model-"),
        (None, {"context_size": 64}, "filled all 64 tokens"),
    ],
)
def test_inspect_says_why_a_reply_ended(page, server, script, config, says):
    model = server.add_puppet(script, config) if script else add_endless(server, **config)
    open_chat(page, server, model)

    expect(inspect(page, ask(page, "Hello")).get_by_label("Why it ended")).to_contain_text(says)


def test_inspect_shows_the_servers_own_tokens_and_works_by_keyboard(page, server):
    model, question = server.add_puppet(["Hi"]), "a\u200b <|im_end|>"
    explained = server.explain(model, messages=[{"role": "user", "content": question}])
    open_chat(page, server, model)
    ask(page, question)

    for _ in range(3):  # back past Retry and Copy
        page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")

    prompt = page.get_by_label("What it read")
    expect(prompt.locator(".tokens .token")).to_have_count(len(explained["tokens"]))
    markers = ["<|im_start|>", "<|im_end|>", "<|im_start|>"]  # the one that was typed is text
    expect(prompt.locator(".tokens .marker")).to_have_text(markers)
    prompt.locator(".tokens").press("ArrowRight")
    expect(prompt.locator(".readout")).to_contain_text(f"Token 2 of {len(explained['tokens'])}")
    expect(page.locator(".rivals .taken")).to_contain_text("Hi100%")
    button(prompt, "Plain text").press("Enter")
    assert prompt.locator("pre").text_content() == explained["prompt"]
    page.keyboard.press("Escape")
    expect(button(page, "Inspect")).to_be_focused()


def test_a_refusal_shows_and_the_chat_goes_on(page, server):
    open_chat(page, server, server.add_puppet(["Hi"], {"context_size": 64}))

    turn = ask(page, "x" * 100, state="failed")

    expect(turn.get_by_role("alert")).to_contain_text("context_size")
    expect(ask(page, "Hello").locator(".content")).to_have_text("Hi")


def test_no_page_is_wider_than_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    open_chat(page, server, server.add_puppet(["w" * 200], {"name": "n" * 80}))
    overflowing = """() => [...document.querySelectorAll('html, main, .scroller, .dialog-body')]
        .filter(one => one.scrollWidth > one.clientWidth).map(one => one.className)"""

    inspect(page, ask(page, "q" * 200))
    assert page.evaluate(overflowing) == []
    page.keyboard.press("Escape")
    for name, shown in (("Gallery", ".card"), ("Models", ".model")):
        go_to(page, name)
        expect(page.locator(shown).first).to_be_visible()
        assert page.evaluate(overflowing) == []
