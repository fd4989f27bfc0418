"""Follows a page of the manual as a reader would: saves its files, and types its commands."""

import os
import re
import subprocess
from contextlib import ExitStack

from tests.docs.pages import words_of
from tests.support.remote import running_worker
from tests.support.server import running_server

SERVER, WORKER = "127.0.0.1:8080", "gpu-box:50051"
NUMBER = r"\d+(?:[.,]\d+)*"


def shows(expected, output, *, numbers_vary=False):
    """Whether the output is what the page shows, in which `…` stands for any text."""

    def tidy(text):
        text = "\n".join(line.rstrip() for line in text.strip("\n").splitlines())
        return re.sub(" +", " ", re.sub(NUMBER, "0", text)) if numbers_vary else text

    pattern = ".*".join(map(re.escape, tidy(expected).split("…")))
    return bool(re.fullmatch(pattern, tidy(output), re.DOTALL))


def serving(models, environment, *flags):
    """It knows the folder by its relative name, as the server of the pages does."""
    flags = [*flags, "--models-path", models.name]
    return running_server(models, *flags, cwd=models.parent, env=environment)


class Reader(ExitStack):
    """It works in the folder that holds `models`. The servers that it starts end with it."""

    def __init__(self, server, environment):
        super().__init__()
        self.models = server.folder
        self.home = server.folder.parent
        self.environment = dict(environment)
        self.addresses = {}  # from the page's to the real one
        self._talk_to(server)

    def follow(self, block):
        if block.file_name:
            file = self.home / block.file_name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(self._made_real(block.text), encoding="utf-8")
        for command, expected in block.commands():
            status, output = self.type(command)
            report = f"{block.place}\n$ {command}\n{output}"
            assert (status != 0) == ("fails" in block.marks), f"{report}\nExit status: {status}"
            if expected is not None:
                numbers_vary = "numbers vary" in block.marks
                assert shows(expected, output, numbers_vary=numbers_vary), report

    def type(self, command):
        """Its exit status, and all that it printed."""
        match words_of(command):
            case ["export", *settings]:
                self.environment |= dict(setting.split("=", 1) for setting in settings)
            case ["podium", "run", *flags]:
                flags = _without("--address", flags)  # it gets a free port, on loopback
                self._talk_to(self.enter_context(serving(self.models, self.environment, *flags)))
            case ["podium", "worker", *flags]:
                token = "--worker-token", self.environment["PODIUM_WORKER_TOKEN"]
                empty = self.home / "gpu-box" / "models"
                started = running_worker(empty, *_without("--listen", flags), *token)
                self.addresses[WORKER] = self.enter_context(started).address
            case _:
                return self._run(command)
        return 0, ""

    def _talk_to(self, server):
        self.server = server
        address = server.url.removeprefix("http://")
        self.addresses[SERVER] = self.environment["PODIUM_ADDRESS"] = address

    def _run(self, command):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", self._made_real(command)],
            cwd=self.home,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            check=False,
        )
        output = done.stdout.replace(f"{self.home}{os.sep}", "")
        for written, real in self.addresses.items():
            output = output.replace(real, written)
        return done.returncode, output

    def _made_real(self, text):
        for written, real in self.addresses.items():
            text = text.replace(written, real)
        return text


def _without(flag, words):
    at = words.index(flag) if flag in words else len(words)
    return words[:at] + words[at + 2 :]
