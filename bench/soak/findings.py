"""What the soak found, as Markdown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

FAULTS_SHOWN = 5


@dataclass(frozen=True)
class SoakFinding:
    check: str
    measured: str
    target: str
    faults: Sequence[str]  # with none, the target is met


def markdown(findings: Sequence[SoakFinding]) -> str:
    rows = [("Check", "Measured", "Target", "Result"), ("---",) * 4]
    rows += [(f.check, f.measured, f.target, "missed" if f.faults else "met") for f in findings]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    faults = "\n".join(
        f"- {finding.check}: {fault}" + (f" ({count} times)" if count > 1 else "")
        for finding in findings
        for fault, count in Counter(finding.faults).most_common(FAULTS_SHOWN)
    )
    return f"{table}\n\n{faults}".rstrip()
