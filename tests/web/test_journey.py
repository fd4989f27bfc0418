"""From an empty server to an answer and back, directly and through nginx."""

import os
import re
import threading
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from tests.gallery.mock_hub import Handler, serving
from tests.gallery.sites import host, model, publish, tree
from tests.support.models.puppet import write_puppet
from tests.support.nginx import running_nginx
from tests.support.server import running_server
from tests.web.pages import (
    ask,
    button,
    card_of,
    go_to,
    inspect,
    item,
    wait_for_chat,
    wait_until_saved,
)

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)> [go](javascript:alert(2))"


@contextmanager
def gallery_server(tmp_path, site, *flags):
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "no_proxy": "127.0.0.1"}
    flags = ("--galleries", f"{site.url}/index.yaml", *flags)
    with running_server(tmp_path / "models", *flags, env=os.environ | variables) as server:
        yield server


def give_key(page, key):
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("through_nginx", [False, True])
def test_install_chat_inspect_unload_remove(page, tmp_path, through_nginx):
    weights = write_puppet(tmp_path / "zebra.gguf", ["Hi", " there"]).read_bytes()
    with ExitStack() as stack:
        site = stack.enter_context(serving({}))
        entry = model("zebra", host(site, "zebra.gguf", weights), threads=1, context_size=512)
        publish(site, entry | {"tags": ["chat"], "license": "mit", "size": "2MB"})
        server = stack.enter_context(gallery_server(tmp_path, site, "--api-keys", "sésame"))
        base = stack.enter_context(running_nginx(server)) + "/llm" if through_nginx else server.url

        page.goto(base)
        give_key(page, "wrong")
        expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
        give_key(page, "sésame")

        expect(page.get_by_label("Welcome")).to_contain_text("smollm2-360m")
        page.get_by_label("Search", exact=True).fill("zebra")
        card = card_of(page, "zebra")
        expect(card.locator(".badge")).to_have_text(["2.0 MB", "mit", "Fits this machine"])
        button(card, "Install").click()
        card.get_by_role("link", name="Chat").click()

        wait_for_chat(page, "zebra")
        turn = ask(page, "Hello you")
        expect(turn.locator(".content")).to_have_text("Hi there")
        dialog = inspect(page, turn)
        expect(dialog.get_by_label("What it read")).to_contain_text("user↵Hello·you<|im_end|>↵")
        expect(dialog.get_by_role("row", name="context_size")).to_contain_text("512zebra.yaml:")
        page.keyboard.press("Escape")

        wait_until_saved(page, "Hello you")
        page.reload()  # the key and the conversation stay
        expect(page.locator(".content")).to_have_text("Hi there")
        go_to(page, "Models")
        row = item(page, "zebra")
        expect(row).to_contain_text("ready")
        expect(page.get_by_label("Memory")).to_contain_text(re.compile(r"\d MB zebra"))
        button(row, "Unload").click()
        expect(row).to_contain_text("not loaded")
        assert server.workers() == []

        go_to(page, "Gallery")
        page.get_by_label("Show", exact=True).select_option("Installed")
        button(card, "Remove").click()
        button(page.get_by_role("dialog"), "Remove").click()
        expect(page.get_by_text("No model matches")).to_be_visible()
        assert not list(server.folder.glob("zebra*"))
    assert all(url.startswith(base) for url in page.requested)


def test_a_download_shows_its_progress_and_can_be_cancelled(page, tmp_path):
    go_on = threading.Event()

    class Stalling(Handler):
        def send_file(self, name):
            if name == "index.yaml":
                return super().send_file(name)
            content = self.server.files[name]
            self.answer(200, content[: len(content) // 2], len(content))
            go_on.wait(60)
            return self.wfile.write(content[len(content) // 2 :])

    with serving({}) as site:
        site.RequestHandlerClass = Stalling
        gone = model("gone", host(site, "gone.gguf") | {"uri": f"{site.url}/absent.gguf"})
        publish(site, model("slow", host(site, "slow.gguf", bytes(16_000_000))), gone)
        with gallery_server(tmp_path, site) as server:
            page.goto(server.url)
            card = card_of(page, "slow")
            button(card, "Install").click()
            expect(card).to_contain_text(re.compile(r"[78]\.\d MB of 16\.0 MB"))

            page.reload()
            with page.expect_response("**/cancel"):
                button(card, "Cancel").click()
            go_on.set()
            expect(button(card, "Install")).to_be_focused()
            assert not {"slow.yaml", "slow.gguf"} & set(tree(server.folder))

            card = card_of(page, "gone")
            button(card, "Install").click()
            expect(card.get_by_role("alert")).to_contain_text("404")


def test_a_large_gallery_is_filtered_and_drawn_in_parts_and_stays_text(page, tmp_path):
    many = [{"name": f"many-{n}", "tags": ["TTS" if n % 2 else "llm"]} for n in range(1700)]
    odd = {"name": "odd <b>one", "description": HOSTILE, "license": "<i>", "size": "900TB"}
    odd |= {"urls": ["javascript:alert(3)"], "overrides": {"backend": "vllm"}}
    with serving({}) as site:
        publish(site, *many, odd)
        with gallery_server(tmp_path, site) as server:
            page.goto(server.url)
            cards, count = page.locator(".cards .card"), page.locator(".page-head [role=status]")
            page.get_by_label("Search", exact=True).fill("many")
            page.get_by_label("Speech").check()
            expect(count).to_have_text("850 models")
            expect(cards).to_have_count(48)
            button(page, "Show more").click()
            expect(cards).to_have_count(96)
            expect(cards.nth(48)).to_be_focused()

            page.get_by_label("All", exact=True).check()
            page.get_by_label("Search", exact=True).fill("onerror")
            expect(cards.locator(".summary")).to_have_text(["go"])
            expect(cards).to_contain_text(["Too large for this machineNeeds backend vllm"])
            button(cards, "odd <b>one").click()
            dialog = page.get_by_role("dialog")
            expect(dialog).to_contain_text(HOSTILE)
            expect(dialog).to_contain_text("podium models install -- '")
            assert dialog.locator("a, img, b, i").count() == cards.locator("img, b, i").count() == 0


def test_an_admin_key_is_asked_for_only_when_it_is_needed(page, tmp_path):
    with running_server(tmp_path, "--api-keys", "user", "--admin-keys", "boss") as server:
        name = server.add_puppet(["Hi"])
        page.goto(f"{server.url}/#/models")
        give_key(page, "user")
        button(page, "Load").click()
        expect(page.get_by_role("dialog", name="This needs an admin key")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.get_by_role("alert")).to_contain_text("--admin-keys")

        button(page, "Load").click()
        give_key(page, "boss")
        expect(item(page, name)).to_contain_text("ready")
    expect(page.locator("#connection")).to_have_text("No connection")
