"""`podium chat`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli.commands.pictures import (
    ImageFiles,
    UnreadablePicture,
    image_part,
    user_message,
)
from orchestrator.cli.connection import Connection, RequestFailed, connect
from orchestrator.cli.flags.common import (
    DEFAULT_ADDRESS,
    DEFAULT_MODELS_PATH,
    AddressText,
    ApiKey,
    ModelsPath,
    parse_address,
)
from orchestrator.cli.output import fail, note, printable

Messages = list[dict[str, Any]]


def chat(
    model: Annotated[
        str | None,
        typer.Argument(help="A model, a gallery name or a GGUF file. By default, the first model."),
    ] = None,
    system: Annotated[str, typer.Option(help="A system message.")] = "",
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    address: AddressText = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
    images: ImageFiles = None,
) -> None:
    """Talk to a model, on the running server if it has that model, else by itself."""
    opening: Messages = [{"role": "system", "content": system}] if system else []
    try:
        first_images = [image_part(file) for file in images or ()]
    except UnreadablePicture as error:
        fail(error)
    with connect(model, parse_address(address), models_path, api_key) as server:
        note(f"Talking to {server.model}. /clear starts over, Ctrl-C stops a reply, Ctrl-D leaves.")
        history, unsent = opening, first_images
        warned: set[str] = set()
        for line in _lines():
            try:
                if line == "/clear":
                    history, unsent = opening, first_images
                elif line.startswith("/image "):
                    unsent = [*unsent, image_part(Path(line.removeprefix("/image ").strip()))]
                else:
                    asked = [*history, user_message(line, unsent)]
                    if answer := _print_answer(server, asked, warned):
                        history, unsent = [*asked, {"role": "assistant", "content": answer}], []
            except (RequestFailed, UnreadablePicture) as error:
                (note if sys.stdin.isatty() else fail)(str(error))
                if unsent and isinstance(error, RequestFailed):  # or every line would fail
                    note("The pictures were dropped. `/image FILE` adds one to your next message.")
                    unsent = []


def _lines() -> Iterator[str]:
    if interactive := sys.stdin.isatty():
        import readline  # noqa: F401  (gives `input` line editing and history)
    try:
        while (line := input("> " if interactive else "").strip()) not in ("/exit", "/quit"):
            if line:
                yield line
    except (EOFError, KeyboardInterrupt):
        if interactive:
            print()


def _print_answer(server: Connection, messages: Messages, warned: set[str]) -> str:
    parts, remarks = [], []
    try:
        for chunk in server.stream("/v1/chat/completions", {"messages": messages}):
            remarks += [warning["message"] for warning in chunk.get("warnings", ())]
            for choice in chunk["choices"]:
                parts.append(choice["delta"].get("content") or "")
                print(printable(parts[-1]), end="", flush=True)
                if choice["finish_reason"] == "length":
                    note("\n(The reply reached the token limit. /clear frees the context.)")
    except KeyboardInterrupt:
        pass
    finally:
        if parts:
            print(flush=True)
    for remark in remarks:
        if remark not in warned:
            warned.add(remark)
            note(f"Warning: {remark}")
    return "".join(parts)
