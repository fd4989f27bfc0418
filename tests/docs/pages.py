"""The manual's pages, taken apart. docs/internals/development.md gives the conventions."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
GUIDES = [DOCS / "first-five-minutes.md", *sorted((DOCS / "guides").glob("*.md"))]

BLOCK = re.compile(r"((?:^<!-- [^\n]* -->\n)*)^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")


@dataclass(frozen=True)
class CodeBlock:
    place: str
    language: str
    text: str
    marks: dict  # from the comments above it: "not run: why" is {"not run": "why"}

    @property
    def file_name(self):
        found = FILE_NAME.match(self.text)
        return found and found[1]

    def commands(self):
        """Each shell command, with the output that the page shows, or None if it shows none."""
        if self.language not in ("sh", "console"):
            return
        prompt = "$ " if self.language == "console" else ""
        lines = self.text.splitlines()
        while lines:
            assert lines[0].startswith(prompt), f"{self.place}: output with no command"
            command, output = lines.pop(0).removeprefix(prompt), []
            while not _is_whole(command):
                command += "\n" + lines.pop(0)
            while prompt and lines and not lines[0].startswith(prompt):
                output.append(lines.pop(0))
            if words_of(command):
                yield command, "\n".join(output) if prompt else None


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        comments = re.findall(r"<!-- (.*) -->", found[1])
        marks = dict(comment.partition(": ")[::2] for comment in comments)
        line = text.count("\n", 0, found.start(2)) + 1
        yield CodeBlock(f"{name_of(page)}:{line}", found[2], found[3], marks)


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def words_of(command):
    return shlex.split(command.replace("\\\n", ""), comments=True)


def _is_whole(command):
    try:
        words_of(command)
    except ValueError:  # inside quotes, or after a backslash
        return False
    return not command.endswith("|")
