"""The importer as a program: `python -P -m gallery.importer SOURCE OUT --type q8_0`."""

import argparse
import json
import logging
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from gallery.errors import GalleryError, explaining_file_errors
from gallery.importer.config import read_identity
from gallery.importer.convert import convert, read_model
from gallery.importer.output_types import AUTO, OUTPUT_TYPES
from gallery.importer.whisper import convert_whisper, read_whisper
from gallery.progress import Progress

log = logging.getLogger(__name__)


def main() -> None:
    arguments = _parse_arguments()
    # Once the parent is gone, the next report ends this process, even from within llama.cpp.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    logging.basicConfig(
        format="%(message)s", handlers=[_JsonMessages()] if arguments.json else None
    )
    logging.getLogger("gallery.importer").setLevel(logging.INFO)
    try:
        with explaining_file_errors(arguments.out.parent):
            _import(arguments)
    except GalleryError as error:
        if arguments.json:
            _send(error=str(error))
        sys.exit(str(error))


def _import(arguments: argparse.Namespace) -> None:
    report = _send_progress if arguments.json else _show_progress
    is_whisper = read_identity(arguments.source).model_type == "whisper"
    if arguments.check:
        (read_whisper if is_whisper else read_model)(arguments.source)
    elif is_whisper:
        if arguments.type not in (AUTO, "f16"):
            log.warning(f"Whisper is imported as f16, and not as {arguments.type}.")
        convert_whisper(arguments.source, arguments.out, report)
    else:
        convert(arguments.source, arguments.out, arguments.type, report, arguments.base_name)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m gallery.importer", description="Convert a safetensors checkpoint to GGUF."
    )
    parser.add_argument("source", type=Path, help="the checkpoint's folder")
    parser.add_argument("out", type=Path, help="the GGUF file to make")
    parser.add_argument(
        "--type",
        type=str.lower,
        choices=(AUTO, *OUTPUT_TYPES),
        default=AUTO,
        help="default: auto, which is q8_0 for all but GPTQ weights",
    )
    parser.add_argument("--base-name", default="", help="the weights' file, without .safetensors")
    parser.add_argument(
        "--check", action="store_true", help="only check config and tokenizer; needs no weights"
    )
    parser.add_argument("--json", action="store_true", help="report on stdout, as JSON lines")
    return parser.parse_args()


def _show_progress(progress: Progress) -> None:
    line = f"{progress.stage}: {progress.done} of {progress.total} {progress.unit}"
    if progress.done == progress.total:
        print(line, flush=True)
    elif sys.stdout.isatty():
        print(line, end="\r", flush=True)


def _send_progress(progress: Progress) -> None:
    _send(progress=asdict(progress))


def _send(**event: object) -> None:
    print(json.dumps(event), flush=True)


class _JsonMessages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send(**{"warning" if record.levelno > logging.INFO else "note": record.getMessage()})


if __name__ == "__main__":
    main()
