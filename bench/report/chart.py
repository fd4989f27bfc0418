"""The ratios against the peer as an SVG bar chart."""

from html import escape

from bench.report.results import Outcome, Results
from bench.report.table import hardware_line

WIDTH, MARGIN = 760, 20
BARS_LEFT, BARS_WIDTH = 320, 360
ROW_HEIGHT, BAR_HEIGHT = 28, 16
# The chart brings its own background: an image cannot know the colour of the page around it.
PAPER, EDGE, INK, FAINT = "#ffffff", "#d0d7de", "#1f2328", "#59636e"
FONTS = "Helvetica, Arial, sans-serif"
AHEAD, BEHIND = "#4493f8", "#afb8c1"


def svg(results: Results) -> str:
    groups = {
        model.model: [outcome for outcome in model.outcomes if not outcome.against_itself]
        for model in results.models
    }
    found = [o.comparison for outcomes in groups.values() for o in outcomes if o.comparison]
    unit = BARS_WIDTH / max([1.25, *(comparison.highest_ratio for comparison in found)])
    parity = BARS_LEFT + unit
    title = "Podium's speed as a multiple of the peer's"
    shapes = [_text(MARGIN, 32, title, size=16, weight=600)]
    y = 40
    for model, outcomes in groups.items():
        y += ROW_HEIGHT
        shapes.append(_text(MARGIN, y, model, weight=600))
        shapes.append(_text(parity, y, "peer = 1", size=11, fill=FAINT, anchor="middle"))
        top = y + ROW_HEIGHT // 2 - 3
        y += ROW_HEIGHT * len(outcomes)
        shapes.append(_line(parity, top, parity, y + ROW_HEIGHT // 2, FAINT, dashes="3 3"))
        for number, outcome in enumerate(outcomes):
            shapes += _row(outcome, top + 17 + number * ROW_HEIGHT, unit)
        y += 10
    method = f"Bars are medians of {results.rounds} round(s), and lines their range."
    for note in (f"{method} The peer is {results.peer}.", hardware_line(results.machine)):
        y += 18
        shapes.append(_text(MARGIN, y + 8, note, size=11, fill=FAINT))
    height = y + 30
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" role="img" font-family="{FONTS}">',
            f"<title>{escape(title)}</title>",
            f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" '
            f'fill="{PAPER}" stroke="{EDGE}"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _row(outcome: Outcome, y: float, unit: float) -> list[str]:
    label = _text(MARGIN, y, outcome.title)
    found = outcome.comparison
    if not found:
        return [label, _text(BARS_LEFT, y, "failed", fill=FAINT)]
    low, high = (BARS_LEFT + unit * ratio for ratio in (found.lowest_ratio, found.highest_ratio))
    return [
        label,
        f'<rect x="{BARS_LEFT}" y="{y - BAR_HEIGHT / 2}" width="{unit * found.ratio:.1f}" '
        f'height="{BAR_HEIGHT}" rx="2" fill="{AHEAD if found.ratio >= 1 else BEHIND}"/>',
        _line(low, y, high, y, INK),
        _text(WIDTH - MARGIN, y, f"{found.ratio:.2f}×", weight=600, anchor="end"),
    ]


def _text(
    x: float,
    middle: float,
    text: str,
    *,
    size: int = 13,
    weight: int = 400,
    fill: str = INK,
    anchor: str = "start",
) -> str:
    return (
        f'<text x="{x:.1f}" y="{middle + size * 0.35:.1f}" font-size="{size}" '
        f'font-weight="{weight}" fill="{fill}" text-anchor="{anchor}">{escape(text)}</text>'
    )


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, dashes: str = "none") -> str:
    return (
        f'<line x1="{x1:.1f}" y1="{y1}" x2="{x2:.1f}" y2="{y2}" stroke="{colour}" '
        f'stroke-width="1.5" stroke-dasharray="{dashes}"/>'
    )
