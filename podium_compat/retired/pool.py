"""The functions of the pool and the doctor that read or returned bare messages."""

import re
import signal

from orchestrator.config.catalog import Model
from orchestrator.location import FileLocation
from orchestrator.pool.worker.exit import WorkerExit
from orchestrator.pool.worker.process import SIGNAL_ADVICE
from orchestrator.service.doctor.findings import place_of_first
from orchestrator.service.doctor.syntax import check_go, check_jinja


def was_killed_from_outside(how: str | WorkerExit) -> bool:
    return SIGNAL_ADVICE[signal.SIGKILL] in str(how)


def place_named_in(model: Model, message: str) -> FileLocation:
    keys = re.findall(r"\b(?:[a-z]+_[a-z_]+|mmap|mmlock|parallel)\b", message)
    return place_of_first(model, keys)


def split_place(message: str, otherwise: FileLocation) -> tuple[FileLocation, str]:
    found = re.fullmatch(r"([^\n]+?):(\d+): (.*)", message, re.DOTALL)
    return (FileLocation(found[1], int(found[2])), found[3]) if found else (otherwise, message)


def go_fault(source: str) -> str | None:
    return fault.message if (fault := check_go(source)) else None


def jinja_fault(source: str) -> str | None:
    return fault.message if (fault := check_jinja(source)) else None
