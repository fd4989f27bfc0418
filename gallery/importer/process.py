"""The parent's side of an import: start the child, and pass on what it reports."""

import json
import logging
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from gallery.cancellation import current_cancellation
from gallery.errors import GalleryError
from gallery.progress import OnProgress, Progress

log = logging.getLogger("podium.importer")


def import_checkpoint(
    source: Path, destination: Path, output_type: str, on_progress: OnProgress, base_name: str = ""
) -> None:
    options = [f"--type={output_type}", f"--base-name={base_name}"]
    for level, message in _run([*options, "--", str(source), str(destination)], on_progress):
        log.log(level, message)


def check_checkpoint(source: Path) -> None:
    """Refuse what the config and tokenizer already rule out. The weights need not be there."""
    _run(["--check", "--", str(source), str(source / "unwritten")], lambda _: None)


def _run(arguments: list[str], on_progress: OnProgress) -> list[tuple[int, str]]:
    """Returns the child's warnings and notes, each with its level."""
    command = [sys.executable, "-P", "-m", "gallery.importer", "--json", *arguments]
    messages = []
    error = None
    with tempfile.TemporaryFile() as stderr:
        with (
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
            ) as child,
            current_cancellation().interrupting(child.kill),
        ):
            try:
                for line in child.stdout or ():
                    match json.loads(line):
                        case {"progress": fields}:
                            on_progress(Progress(**fields))
                        case {"warning": message}:
                            messages.append((logging.WARNING, message))
                        case {"note": message}:
                            messages.append((logging.INFO, message))
                        case {"error": message}:
                            error = message
            except BaseException:
                child.kill()
                raise
        if child.returncode != 0:
            stderr.seek(0)
            raise GalleryError(error or _explain_crash(child.returncode, stderr.read()))
    return messages


def _explain_crash(status: int, stderr: bytes) -> str:
    if status == -signal.SIGKILL:
        return "The importer was killed, most likely for lack of memory. Free some and try again."
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_lines = "\n".join(stderr.decode(errors="replace").splitlines()[-5:])
    return f"The importer crashed ({ending}). Its last output:\n{last_lines}"
