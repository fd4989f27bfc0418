"""What the commands print. A model's or a user's text is never read as markup or as escapes."""

import logging
import os
import re
import stat
import sys
from typing import NoReturn

import typer

from orchestrator.cli.systemd import journal_priority, logs_to_journal

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def fail(message: object) -> NoReturn:
    note(f"podium: {message}")
    raise typer.Exit(1)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # An indented line cannot be taken for a record of its own.
        return printable(super().format(record)).replace("\n", "\n    ")


class _JournalFormatter(_Formatter):
    """The journal keeps the time itself, and takes each line's priority from its prefix."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{journal_priority(record.levelno)}>"
        return prefix + super().format(record).replace("\n", f"\n{prefix}")


def _formatter() -> logging.Formatter:
    if logs_to_journal():
        return _JournalFormatter("%(levelname)s %(message)s")
    is_file = sys.stderr and stat.S_ISREG(os.fstat(2).st_mode)  # which may hold months
    return _Formatter("%(asctime)s %(levelname)s %(message)s", "%F %T" if is_file else "%T")


def start_logging(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_formatter())
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler])
    logging.getLogger("podium").setLevel(level)
