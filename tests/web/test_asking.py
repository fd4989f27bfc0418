"""Sending, stopping, trying again, pictures and the choice of model."""

import base64

import pytest
from playwright.sync_api import expect

from tests.support.models.projector import picture, write_projector
from tests.support.models.puppet import write_puppet
from tests.support.models.tiny_bert import write_tiny_bert
from tests.support.streams import add_endless
from tests.support.waiting import eventually
from tests.web.pages import SAVED_TURNS, ask, button, go_to, open_chat, page_link, wait_until_saved

pytestmark = pytest.mark.slow

CHAT = "**/v1/chat/completions"
GIVE_FILE = """(element, [kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
    const options = { clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true };
    element.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["Hi", " there"], {"context_size": 256})


def messages_sent(page, question):
    with page.expect_request(CHAT) as request:
        ask(page, question)
    return [message["content"] for message in request.value.post_data_json["messages"]]


def test_a_retry_or_an_edit_that_fails_keeps_the_old_answer(page, server, model):
    open_chat(page, server, model)
    turn = ask(page, "Hello")
    wait_until_saved(page, "Hello")

    page.route(CHAT, lambda route: route.abort(), times=1)
    button(turn, "Retry").click()
    expect(turn.get_by_role("alert")).to_contain_text("this answer stays")
    button(turn, "Edit").click()
    page.get_by_label("Question").fill("x" * 300)
    button(turn, "Resend").click()

    expect(turn.get_by_role("alert")).to_contain_text("context_size")
    expect(page.get_by_label("Question")).to_have_value("x" * 300)
    expect(page.locator(".content")).to_have_text(["Hi there"])
    assert [one["content"] for one in page.evaluate(SAVED_TURNS)] == ["Hi there"]


def test_an_edit_replaces_what_follows_and_can_be_undone(page, server, model):
    open_chat(page, server, model)
    turns = [ask(page, question) for question in ("One", "Two", "Three")]

    button(turns[1], "Edit").click()
    with page.expect_request(CHAT) as request:
        page.keyboard.type("!\n")

    sent = [message["content"] for message in request.value.post_data_json["messages"]]
    assert sent == ["One", "Hi there", "Two!"]
    expect(page.locator(".question")).to_have_text(["One", "Two!"])
    wait_until_saved(page, "One", "Two!")
    button(page, "Undo").click()
    wait_until_saved(page, "One", "Two", "Three")
    page.reload()
    expect(page.locator(".question")).to_have_text(["One", "Two", "Three"])


def test_a_question_with_no_answer_is_sent_again_or_marked(page, server, model):
    open_chat(page, server, model)
    page.route(CHAT, lambda route: route.abort(), times=1)
    failed = ask(page, "Failed", state="failed")
    page.route(CHAT, lambda route: None, times=1)
    with page.expect_request(CHAT):  # or that route would be left for the next question
        ask(page, "Stopped", state="waiting")
    button(page, "Stop").click()
    expect(button(page, "Send")).to_be_visible()
    expect(ask(page, "x" * 300, state="failed")).to_contain_text("Left out of later prompts")

    assert messages_sent(page, "Now") == ["Failed\n\nStopped\n\nNow"]
    button(failed, "Leave out").click()
    expect(failed).to_contain_text("Left out of later prompts")
    assert messages_sent(page, "More") == ["Stopped\n\nNow", "Hi there", "More"]


def test_a_double_click_sends_once_and_escape_stops_from_anywhere(page, server):
    open_chat(page, server, add_endless(server))
    page.get_by_label("Message").fill("Sing")

    button(page, "Send").dblclick()

    expect(page.locator(".turn")).to_have_attribute("data-state", "streaming")
    page_link(page, "Chat").focus()
    page.keyboard.press("Escape")
    expect(page.locator(".turn")).to_have_attribute("data-state", "stopped")


def test_a_large_seed_is_sent_whole(page, server, model):
    open_chat(page, server, model)
    button(page, "Settings").click()
    page.get_by_label("Seed").fill(str(2**64 - 1))

    with page.expect_request(CHAT) as request:
        ask(page, "Hello")

    assert int(request.value.post_data_json["seed"]) == 2**64 - 1


def test_the_picker_has_the_models_that_chat_now(page, server, model):
    write_tiny_bert(server.folder / "bert.gguf")
    server.add_model("bert.gguf", name="embedder")
    server.add_model("absent.onnx", name="voice", backend="piper")
    open_chat(page, server, model)
    options = page.locator(".toolbar option")

    server.add_puppet(["Hi"], {"name": "newcomer"})
    expect(options.filter(has_text="newcomer")).to_be_attached()
    assert not {"embedder", "voice"} & set(options.all_text_contents())
    page.get_by_label("Model", exact=True).select_option("newcomer")
    (server.folder / "newcomer.yaml").unlink()

    expect(page.get_by_text("newcomer is gone")).to_be_visible()


def test_pictures_go_to_a_model_that_sees_and_are_kept_once(page, server, model):
    weights = write_puppet(server.folder / "seeing.gguf", ["Nice"])
    projector = write_projector(server.folder / "mmproj-seeing.gguf", weights)
    open_chat(page, server, server.add_model(weights.name, mmproj=projector.name))
    box, files = page.get_by_label("Message"), [picture(seed) for seed in range(3)]
    expect(button(page, "Attach pictures")).to_be_visible()

    with page.expect_file_chooser() as chooser:
        button(page, "Attach pictures").click()
    chooser.value.set_files({"name": "a.png", "mimeType": "image/png", "buffer": files[0]})
    for count, kind in enumerate(("paste", "drop"), 1):
        expect(page.locator(".attached")).to_have_count(count)
        box.evaluate(GIVE_FILE, [kind, list(files[count])])
    expect(page.locator(".attached")).to_have_count(3)
    box.evaluate(GIVE_FILE, ["drop", list(b"no picture")])
    expect(page.get_by_text("a.png is not a picture")).to_be_visible()
    ask(page, "Look")
    wait_until_saved(page, "Look")
    page.reload()
    expect(page.locator(".turn img")).to_have_count(3)

    urls = [f"data:image/png;base64,{base64.b64encode(file).decode()}" for file in files]
    assert [part["image_url"]["url"] for part in messages_sent(page, "And?")[0][:3]] == urls
    wait_until_saved(page, "Look", "And?")
    assert str(page.evaluate(SAVED_TURNS)).count(urls[0]) == 1

    page.get_by_label("Model", exact=True).select_option(model)
    expect(page.get_by_text("will not be sent the pictures")).to_be_visible()
    expect(button(page, "Attach pictures")).to_be_hidden()
    assert messages_sent(page, "Well?")[0] == "[image left out]\n\n" * 3 + "Look"


def test_the_reader_keeps_their_place_and_nothing_overflows_a_phone(page, server):
    wide = ["```py\n" + "w" * 200 + "\n```\n\n", "|a" * 40 + "\n" + "|-" * 40 + "\n\n"]
    wide += ["$$" + "x+" * 60 + "y$$ $" + "x+" * 60 + "y$\n\n", "line\n\n" * 30]
    page.set_viewport_size({"width": 320, "height": 600})
    open_chat(page, server, server.add_puppet(wide, {"name": "n" * 80}))
    ask(page, "q" * 200)
    wait_until_saved(page, "q" * 200)
    expect(page.locator("math")).to_have_count(2)
    scroller = page.locator(".scroller")
    eventually(lambda: scroller.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight < 2"))

    for part in page.locator("html, main, .masthead, .talk, .scroller").all():
        assert part.evaluate("e => e.scrollWidth <= e.clientWidth")
    assert page.locator("main").evaluate("e => e.scrollHeight <= e.clientHeight")
    scroller.evaluate("e => new Promise(done => { e.onscroll = () => done(); e.scrollTop = 100 })")
    go_to(page, "Models")
    expect(page.locator(".model").get_by_role("link", name="Chat").first).to_be_visible()
    go_to(page, "Chat")
    expect(scroller).to_have_js_property("scrollTop", 100)
    page.reload()
    expect(scroller).to_have_js_property("scrollTop", 100)

    button(page, "New chat").click()
    button(page, "Conversations").click()
    page.locator(".conversations .title").click()
    expect(scroller).to_have_js_property("scrollTop", 100)
    expect(page.get_by_role("searchbox")).to_be_hidden()
