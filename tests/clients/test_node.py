"""OpenAI's and Ollama's clients for Node, and Vercel's AI SDK."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.clients.agent import ANSWER, PARIS, THOUGHT
from tests.support.programs import ROOT, program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_script(server, agent):
    folder = ROOT / ".cache" / "node-clients"
    shutil.copytree(Path(__file__).with_name("node"), folder, dirs_exist_ok=True)
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--prefer-offline"]
    install = [program("npm"), "install", "--ignore-scripts", "--no-package-lock", *quietly]
    subprocess.run(install, cwd=folder, check=True)

    def run(script, path="/v1"):
        command = [program("node"), script, server.url + path, agent]
        return json.loads(subprocess.check_output(command, cwd=folder))

    return run


def test_openai_runs_a_tool_loop_and_parses_in_both_dialects(run_script):
    expected = {"asked": PARIS, "text": ANSWER, "parsed": PARIS}

    assert run_script("openai.js") == {"chat": expected, "responses": expected}


def test_the_ai_sdk_runs_a_tool_loop_by_reference_and_by_value(run_script):
    stored, unstored = run_script("ai-sdk.js").values()

    assert "item_reference" in stored.pop("sent")
    assert "reasoning" in unstored.pop("sent")
    assert stored == unstored
    assert (stored["reasoning"], stored["asked"], stored["text"]) == (THOUGHT, PARIS, ANSWER)


def test_ollama_lists_runs_a_tool_loop_and_is_told_of_errors(run_script, agent):
    seen = run_script("ollama.js", path="")

    assert (seen["thinking"], seen["asked"], seen["text"]) == (THOUGHT, PARIS, ANSWER)
    assert seen["parsed"] == PARIS
    assert f"{agent}:latest" in set(seen["listed"]) & set(seen["loaded"])
    assert seen["capabilities"] == ["completion", "tools", "thinking"]
    assert seen["refusal"] == [404, True]
