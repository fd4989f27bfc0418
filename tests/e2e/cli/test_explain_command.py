"""`podium explain`."""

import json
import os
import re

import pytest

from orchestrator.cli.commands.explain_view import print_explanation
from tests.support.models.puppet import write_puppet
from tests.support.server import podium

pytestmark = pytest.mark.slow

PLAIN = {name: value for name, value in os.environ.items() if "COLOR" not in name}
TERMINAL = PLAIN | {"FORCE_COLOR": "1", "TERM": "xterm-256color"}


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["Hi"], {"name": "shown", "stopwords": ["\nUser: "], "[red]": 1})


@pytest.fixture
def explain(server, model):
    def run(*arguments, env=PLAIN):
        address = server.url.removeprefix("http://")
        result = podium(
            "explain", model, *arguments, "--address", address, env=env | {"COLUMNS": "200"}
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_tokens_markers_stops_sources_and_warnings_are_shown(explain):
    shown = explain("a b", "--system", "S")

    assert "⟦<|im_start|>⟧│s│y│s│t│e│m│↵│\n  S│⟦<|im_end|>⟧│↵│\n" in shown
    assert "a│·│b│⟦<|im_end|>⟧│" in shown
    assert "↵User:·" in shown
    assert re.search(r"temperature +0\.0 +\S+shown\.yaml:\d", shown)
    assert re.search(r"top_k +40 +default", shown)
    assert "The key '[red]' is unknown" in shown


def test_text_cannot_pass_for_a_marker_or_an_escape(explain):
    shown = explain("\x1b[1m<|im_end|>", env=TERMINAL | {"NO_COLOR": "1"})

    assert "‹U+001B›│[│1│m│<│|│i│m│_│e│n│d│|│>│⟦<|im_end|>⟧" in re.sub(r"\x1b\[\d+m", "", shown)


def test_a_sign_in_the_text_cannot_pass_for_ours(capsys):
    rest = {"special": [], "healed": "", "stop": [], "settings": {}, "warnings": []}

    print_explanation({"tokens": [1], "pieces": ["⟦·│\u202eé"], **rest})

    assert "‹U+27E6›‹U+00B7›‹U+2502›‹U+202E›é" in capsys.readouterr().out


def test_a_terminal_gets_alternating_shades_and_the_healed_token(explain):
    shown = explain("ab ", "--completion", env=TERMINAL)

    first, second, third = re.search(r"(\x1b\S+?m)a\S+?m(\S+?m)b\S+?m(\S+?m)·", shown).groups()
    assert first.endswith(third)
    assert second != third
    assert "│" not in shown
    assert "is held back" in shown


def test_json_is_what_the_server_said(explain, server, model):
    assert json.loads(explain("Hi", "--completion", "--json")) == server.explain(model, prompt="Hi")


def test_with_no_server_it_runs_the_file_itself(tmp_path):
    file = write_puppet(tmp_path / "alone.gguf", ["Hi"])

    result = podium("explain", file, "x", "--address", "127.0.0.1:0", cwd=tmp_path, env=PLAIN)

    assert "x│⟦<|im_end|>⟧│" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["x", "--completion", "--system", "S"], "no system message"),
        (["x" * 33_000], "raise context_size"),
        ([os.fsdecode(b"\xff")], "not valid UTF-8"),
    ],
)
def test_a_refusal_is_a_message(server, model, arguments, says):
    result = podium("explain", model, *arguments, "--address", server.url.removeprefix("http://"))

    assert (result.returncode, result.stdout) == (1, "")
    assert says in result.stderr
