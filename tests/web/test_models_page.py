import re

import pytest
from playwright.sync_api import expect

from tests.support.server import running_server
from tests.support.streams import add_endless, streaming
from tests.web.pages import button, item

pytestmark = pytest.mark.slow


def test_findings_stand_under_their_lines(page, server):
    server.add_puppet(["Hi"], {"name": "mute", "stopwords": ["Hi"], "contxt_size": "<b>9"})
    (server.folder / "<i>broken.yaml").write_text("name: [")
    page.goto(f"{server.url}/#/models")
    expect(page.locator(".notice.error", has_text="<i>broken.yaml:")).to_be_visible()

    button(item(page, "mute"), "YAML and doctor").click()

    flagged = page.locator(".flagged")
    expect(flagged).to_have_text([re.compile("contxt_size: <b>9unknown_key .*context_size")])
    button(page, "Load it and check its answers").click()
    expect(flagged.last).to_contain_text("- Hiempty_reply")
    expect(page.get_by_role("dialog").get_by_role("status")).to_have_text("2 errors")


def test_the_charts_follow_a_reply_that_is_being_written(page, server):
    model = add_endless(server)
    page.goto(f"{server.url}/#/models")
    expect(item(page, model)).to_contain_text("not loaded")

    with streaming(server, model):
        expect(item(page, model)).to_contain_text("1 running")
        expect(page.get_by_role("img", name=re.compile("^Queue.*now 1,"))).to_be_visible()
        expect(page.get_by_role("img", name=re.compile("^Tokens.*now [1-9]"))).to_be_visible()


def test_an_alias_shows_and_unloads_its_targets_worker(page, server):
    (server.folder / "nick.yaml").write_text(f"name: nick\nalias: {server.add_puppet(['Hi'])}")
    page.goto(f"{server.url}/#/models")
    row = item(page, "nick")

    button(row, "Load").click()
    button(row, "Unload").click()

    expect(row).to_contain_text("not loaded")


def test_a_request_in_flight_is_shown_and_can_be_cancelled(page, server):
    model = add_endless(server, context_size=200_000)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{server.url}/#/models")
    panel = page.get_by_role("region", name="Requests")
    expect(panel).to_contain_text("None in flight")

    with streaming(server, model, prompt="secret") as stream:
        expect(panel).to_contain_text(re.compile(rf"1 in flight{model}.*generating.*\d tokens"))
        assert "secret" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        button(panel, "Cancel").click()

        assert stream.read().chunks[-1]["error"]["code"] == "request_cancelled"
    expect(panel).to_contain_text("None in flight")


def test_an_unload_that_waits_for_a_reply_can_be_forced(page, server):
    model = add_endless(server, context_size=200_000)
    page.goto(f"{server.url}/#/models")
    row = item(page, model)

    with streaming(server, model) as stream:
        button(row, "Unload").click()
        button(row, "Stop now").click()

        assert stream.read().chunks[-1]["error"]["code"] == "request_cancelled"
    expect(row).to_contain_text("not loaded")


def test_the_requests_need_an_admin_key_which_is_asked_for_only_on_a_click(page, tmp_path):
    with running_server(tmp_path, "--admin-keys", "root") as server:
        page.goto(f"{server.url}/#/models")

        button(page, "Show requests").click()
        page.get_by_label("Key", exact=True).fill("root")
        button(page, "Continue").click()

        expect(page.get_by_role("region", name="Requests")).to_have_text("RequestsNone in flight")
