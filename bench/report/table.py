"""The results as Markdown, ready for the docs."""

from bench.harness.machine import Machine
from bench.report.limits import share_of_limit
from bench.report.results import Footprint, ModelResults, Outcome, Results

ENOUGH_BANDWIDTH = 0.8
MAX_READY_SECONDS = 1.5
MAX_IDLE_CONTROLLER_MB = 120
MAX_EXTRA_MB = 200


def markdown(results: Results) -> str:
    parts = [hardware_line(results.machine), _method(results)]
    for model in results.models:
        parts.append(f"### {model.model} ({model.model_bytes / 1e6:.0f} MB)")
        if model.outcomes:
            head = ["Workload", "Unit", "Podium", "Other", "Against", "Ratio (range)", "Target"]
            rows = [_row(one) + _context(one, model, results.machine) for one in model.outcomes]
            parts.append(_table([*head, "Result", "Kernels off", "Share of the limit"], rows))
        parts += _bandwidth_share(model, results.machine)
        if model.footprint:
            parts += _footprint(model.footprint)
    return "\n\n".join(parts)


def hardware_line(machine: Machine) -> str:
    peak = machine.multiply_adds_per_second / 1e9
    integers = f"{peak:.0f} G multiply-adds/s ({machine.instruction_set}), " if peak else ""
    return (
        f"{machine.processor}, {machine.cores} cores, {machine.memory_bytes / 2**30:.0f} GiB, "
        f"{machine.read_bytes_per_second / 1e9:.1f} GB/s read from memory, {integers}"
        f"{machine.system}; {machine.threads} threads."
    )


def verdict(outcome: Outcome) -> str:
    if not outcome.comparison:
        return f"failed ({outcome.failure})"
    if outcome.target is None:
        return ""
    ratio = outcome.comparison.ratio
    if ratio < outcome.target and outcome.floor:
        return f"missed ({'above' if ratio >= outcome.floor else 'below'} {outcome.floor:g})"
    return _met(ratio >= outcome.target)


def _method(results: Results) -> str:
    scale = "" if results.scale == 1 else f" at scale {results.scale:g}"
    return (
        f"The peer is {results.peer}. Medians of {results.rounds} round(s){scale}; rates include "
        "the prompt's time. A ratio above 1 is in Podium's favour."
    )


def _row(outcome: Outcome) -> list[str]:
    cells = [""] * 4
    if found := outcome.comparison:
        ratio = f"**{found.ratio:.2f}** ({found.lowest_ratio:.2f} to {found.highest_ratio:.2f})"
        cells = [_figure(found.ours), _figure(found.theirs), found.rival, ratio]
    target = "" if outcome.target is None else f"{outcome.target:.2f}"
    return [outcome.title, outcome.unit, *cells, target, verdict(outcome)]


def _context(outcome: Outcome, model: ModelResults, machine: Machine) -> list[str]:
    without = f"{outcome.kernels_off.ratio:.2f}" if outcome.kernels_off else ""
    if not (outcome.comparison and outcome.demand and model.size):
        return [without, ""]
    return [without, share_of_limit(outcome.comparison.ours, outcome.demand, model.size, machine)]


def _bandwidth_share(model: ModelResults, machine: Machine) -> list[str]:
    limit = machine.read_bytes_per_second / model.model_bytes
    return [
        f"Reading the weights once a token allows {limit:.0f} tokens/s. One stream reaches "
        f"{found.ours / limit:.0%} of that, and the peer's {found.theirs / limit:.0%}. "
        f"Whatever the ratio, {ENOUGH_BANDWIDTH:.0%} meets the target: "
        f"{_met(found.ours >= ENOUGH_BANDWIDTH * limit)}."
        for outcome in model.outcomes
        if outcome.workload == "one-stream" and (found := outcome.comparison)
    ]


def _footprint(footprint: Footprint) -> list[str]:
    rows = []

    def add(title: str, figure: str, value: float, limit: float, unit: str) -> None:
        rows.append([title, figure, f"{limit:g} {unit}", _met(value <= limit)])

    if seconds := footprint.ready_seconds:
        add("From start to `/readyz`", f"{seconds:.2f} s", seconds, MAX_READY_SECONDS, "s")
    if footprint.idle_controller_bytes:
        idle = footprint.idle_controller_bytes / 1e6
        add("Idle controller (RSS)", f"{idle:.0f} MB", idle, MAX_IDLE_CONTROLLER_MB, "MB")
    if footprint.podium_bytes and footprint.peer_bytes:
        ours, theirs = footprint.podium_bytes / 1e6, footprint.peer_bytes / 1e6
        figure = f"{ours - theirs:+.0f} MB ({ours:.0f} against {theirs:.0f})"
        add("All processes (PSS), over the tuned peer", figure, ours - theirs, MAX_EXTRA_MB, "MB")
    elif footprint.podium_bytes:
        rows.append(["All processes (PSS)", f"{footprint.podium_bytes / 1e6:.0f} MB", "", ""])
    if footprint.failure:
        rows.append(["Other figures", "", "", f"failed ({footprint.failure})"])
    return [_table(["Footprint", "Podium", "Limit", "Result"], rows)]


def _met(met: bool) -> str:
    return "met" if met else "missed"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")
