"""Lays out an explanation. Every sign in the prompt has one meaning, with or without colour."""

import json
from collections.abc import Iterator
from typing import Any

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from orchestrator.cli.output import printable

BOUNDARY, MARKER_OPEN, MARKER_CLOSE = "│", "⟦", "⟧"
WHITE_SPACE = {" ": "·", "\n": "↵", "\t": "→"}
SIGNS = frozenset([BOUNDARY, MARKER_OPEN, MARKER_CLOSE, "‹", "›", *WHITE_SPACE.values()])
# Each sets both colours, so as to be legible on a light terminal and on a dark one.
SHADES = ("grey93 on grey23", "grey93 on grey35")
MARKER_SHADE = "bold grey93 on deep_sky_blue4"
INDENT = 2
SHOWN_CHARS = 200  # of a setting: an agent's system prompt fills pages


def print_explanation(explanation: dict[str, Any]) -> None:
    console = Console()
    shaded = console.color_system in ("256", "truecolor") and not console.no_color

    def section(title: str, *parts: RenderableType, remark: str = "") -> None:
        console.print(Text.assemble((title, "bold"), (remark and f"  {remark}", "dim")))
        for part in parts:
            console.print(Padding(part, (0, 0, 0, INDENT), expand=False))
        console.print()

    count = len(explanation["tokens"])
    legend = f"{'' if shaded else '│ boundary   '}⟦marker⟧   · space   ↵ newline"
    lines = _prompt_lines(explanation, console.width - INDENT, shaded=shaded)
    if count:
        section("Prompt", *lines, remark=f"{count:,} token{'' if count == 1 else 's'}   {legend}")
    else:
        remark = f"about {explanation.get('num_tokens', 0):,} tokens; this backend shows none"
        section("Prompt", *_text_lines(explanation), remark=remark)
    if media := explanation.get("media"):
        section("Media", *(Text(printable(_describe(one))) for one in media))
    if healed := explanation["healed"]:
        caption = " is held back, and the reply's first token starts with it."
        section("Healed", Text.assemble((_visible(healed), SHADES[0] if shaded else ""), caption))
    stops = [Text(_visible(stop)) for stop in explanation["stop"]]
    section("Stops", Text("  ").join(stops) if stops else Text("none", "dim"))
    section("Settings", _settings(explanation["settings"]))
    if cache := explanation.get("cache"):
        section("Cache", *_account(cache))
    if last := explanation.get("last_request"):
        times = ", ".join(
            f"{name} {last[f'{name}_ms']:,.0f} ms" for name in ("memory", "disk", "read")
        )
        section(
            "Last request", *_account(last), remark=f"{printable(last['request_id'])}   {times}"
        )
    warnings = [
        Text.assemble((printable(warning["code"]), "yellow"), "  ", printable(warning["message"]))
        for warning in explanation["warnings"]
    ]
    section("Warnings", *warnings or [Text("none", "dim")])


def _prompt_lines(explanation: dict[str, Any], width: int, *, shaded: bool) -> Iterator[Text]:
    """A line ends after a newline, or before the token that would not fit."""
    markers, line, used = set(explanation["special"]), Text(overflow="fold"), 0
    media = {one["position"]: one for one in explanation.get("media", ())}
    media_end = 0
    for position, piece in enumerate(explanation["pieces"]):
        if position < media_end:
            continue
        shown, shade = _visible(piece), SHADES[position % 2]
        if one := media.get(position):
            shown, piece = f"{one['type']} {_extent(one)}, {one['tokens']:,} tokens", ""
            media_end = position + one["tokens"]
        if one or position in markers:
            shown, shade = MARKER_OPEN + shown + MARKER_CLOSE, MARKER_SHADE
        token = Text(shown, shade) if shaded else Text.assemble(shown, (BOUNDARY, "dim"))
        if used and used + token.cell_len > width:
            yield line
            line, used = Text(overflow="fold"), 0
        line.append_text(token)
        used = width if "\n" in piece else used + token.cell_len
    yield line


def _text_lines(explanation: dict[str, Any]) -> Iterator[Text]:
    for message in explanation.get("messages", ()):
        yield Text.assemble(
            (f"{printable(message['role'])}  ", "dim"), _visible(message["content"])
        )
    for line in explanation["prompt"].splitlines(keepends=True):
        yield Text(_visible(line))


def _extent(media: dict[str, Any]) -> str:
    return f"{media['width']}x{media['height']}" if media["width"] else f"{media['seconds']} s"


def _describe(media: dict[str, Any]) -> str:
    return (
        f"{media['part']}  {media['type']} {_extent(media)}, {media['bytes']:,} bytes, "
        f"{media['tokens']:,} tokens from position {media['position']:,}"
    )


def _account(account: dict[str, Any]) -> Iterator[Text]:
    yield Text(printable(account["summary"]))
    for side in ("was", "now") if account["difference"] else ():
        yield Text.assemble((f"{side}  ", "dim"), _visible(account["difference"][side]))


def _visible(text: str) -> str:
    return "".join(
        WHITE_SPACE.get(character)
        or (character if _stands_for_itself(character) else f"‹U+{ord(character):04X}›")
        for character in text
    )


def _stands_for_itself(character: str) -> bool:
    return character.isprintable() and character not in SIGNS


def _settings(settings: dict[str, dict[str, Any]]) -> Table:
    columns = (Column(overflow="fold") for _ in range(3))
    table = Table.grid(*columns, padding=(0, 2))
    for name, setting in sorted(settings.items(), key=lambda item: item[1]["source"] == "default"):
        value, source = setting["value"], setting["source"]
        shown = "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
        if name.startswith("system_prompt") and len(shown) > SHOWN_CHARS:
            shown = f"{shown[:SHOWN_CHARS]}…"
        cells = (Text(printable(cell)) for cell in (name, shown, source))
        table.add_row(*cells, style="dim" if source == "default" else "")
    return table
