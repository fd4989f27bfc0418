"""Runs a real agent through `podium launch`, with an empty home and a clean environment."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support.models.scripted import call
from tests.support.programs import ROOT, program
from tests.support.server import PODIUM, running_server

BIN = ROOT / ".cache" / "agents" / "node_modules" / ".bin"
KEY = "not-a-secret"
TASK = "Do the task."
NOWHERE = "http://127.0.0.1:9"  # nothing listens there in the tests' own network


@contextmanager
def sealed_server(folder, keep_alive):
    interfaces = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    if interfaces != ["lo"] or not BIN.exists():
        reason = "the agents run only under `make test-agents`, which keeps them off the network"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    flags = ["--api-keys", KEY, "--root-path", "/llm", "--keep-alive", keep_alive]
    flags += ["--hang-timeout", "1h", "--drain-timeout", "0"]  # a pause is no hang
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support" / "pauses")}
    with running_server(folder, *flags, env=env) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        yield server


@dataclass
class Exchange:
    """A request for a reply, as the server logged it."""

    status: int
    prompt_tokens: int
    cached_tokens: int


@dataclass
class Session:
    status: int
    stdout: str
    stderr: str
    exchanges: list
    log: str

    @property
    def answer(self):
        assert self.status == 0, self.stdout + self.stderr + self.log
        return self.stdout.strip()


class Driver:
    """A subclass knows one agent's arguments, tools and settings."""

    idle_seconds = 2  # after `shorten_idle_timer`

    def __init__(self, server, folder):
        self.server = server
        self.home, self.project = folder / "home", folder / "project"
        self.home.mkdir()
        self.project.mkdir()
        self.extra_arguments = []
        path = os.pathsep.join([str(BIN), str(Path(program("node")).parent), os.defpath])
        self.env = {"HOME": str(self.home), "PATH": path, "PODIUM_API_KEY": KEY}

    @contextmanager
    def started(self, model):
        launch = ["launch", self.name, model, "--address", f"{self.server.url}/llm"]
        with subprocess.Popen(
            [*PODIUM, *launch, "--", *self.arguments, *self.extra_arguments, TASK],
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def look_at(self, file):
        return self.read(file)

    def run(self, model):
        self.server.take_log()
        with self.started(model) as process:
            output = process.communicate(timeout=150)
        mark = self.server.post("/backend/shutdown", model=model).headers["x-request-id"]
        self.server.wait_for_log(f"id={mark}")
        log = self.server.take_log()
        exchanges = list(map(_exchange, re.findall(f"{self.route} .*", log)))
        return Session(process.returncode, *output, exchanges, log)


class Codex(Driver):
    name, route = "codex", "/v1/responses"
    # Its own sandbox cannot be set up inside every container, and the puppet's commands are ours.
    arguments = ("exec", "--skip-git-repo-check", "--sandbox", "danger-full-access")
    asks_for_summary = "CONTEXT CHECKPOINT COMPACTION"
    edited = "\nEdited\n"
    config_file = ".codex/config.toml"
    other_provider = f"""
        model = "other"
        model_provider = "other"
        model_providers.other = {{ name = "Other", base_url = "{NOWHERE}" }}
    """

    def read(self, file):
        return call("exec_command", cmd=f"cat {file}", login=False)

    def look_at(self, file):
        return call("view_image", path=str(file))

    def edit(self, file, old, new):
        return call("exec_command", cmd=f"sed -i s/{old}/{new}/ {file}; echo Edited", login=False)

    def shorten_idle_timer(self):
        setting = f"model_providers.podium.stream_idle_timeout_ms={self.idle_seconds * 1000}"
        self.extra_arguments = ["-c", setting]


class Claude(Driver):
    name, route = "claude", "/v1/messages"
    arguments = ("--permission-mode", "acceptEdits", "--print")
    asks_for_summary = "create a detailed summary"
    edited = "has been updated"
    config_file = ".claude/settings.json"
    other_provider = json.dumps(
        {
            "model": "claude-opus-4-1",
            "env": {
                "ANTHROPIC_BASE_URL": NOWHERE,
                "ANTHROPIC_AUTH_TOKEN": "other",
                "ANTHROPIC_MODEL": "other",
            },
        }
    )
    idle_seconds = 10  # the least that it takes

    def read(self, file):
        return call("Read", file_path=str(file))

    def edit(self, file, old, new):
        return call("Edit", file_path=str(file), old_string=old, new_string=new)

    def shorten_idle_timer(self):
        for name in ("API_TIMEOUT_MS", "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS"):
            self.env[name] = str(self.idle_seconds * 1000)


class Opencode(Driver):
    name, route = "opencode", "/v1/chat/completions"
    arguments = ("run", "--title", "Test")  # or it asks the model for one meanwhile
    asks_for_summary = "anchored summary"
    edited = "Edit applied successfully"
    config_file = ".config/opencode/opencode.json"
    other_provider = json.dumps(
        {"$schema": "none", "model": "other/model", "enabled_providers": ["other"]}
    )

    def read(self, file):
        return call("read", filePath=str(file))

    def edit(self, file, old, new):
        return call("edit", filePath=str(file), oldString=old, newString=new)

    def shorten_idle_timer(self):
        options = dict.fromkeys(("headerTimeout", "chunkTimeout"), self.idle_seconds * 1000)
        config = {"provider": {"podium": {"options": options}}}
        self.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)


def _exchange(line):
    fields = dict(re.findall(r"(\w+)=(\d+)", line))
    return Exchange(*(int(fields.get(name, 0)) for name in Exchange.__annotations__))
