"""Which extras can be installed on this Python. As a program, it lists them for `make extras`."""

import sys

EXTRAS = ("transformers", "whisper", "piper", "diffusers", "ray")
# The package that holds an extra back, and the newest Python that it has a wheel for. Neither
# can be built by pip. As markers in pyproject.toml, these would make an extra install nothing.
NEWEST_PYTHON = {"piper": ("ONNX Runtime", (3, 14)), "ray": ("Ray", (3, 14))}


def why_unavailable(extra: str | None) -> str:
    """A sentence with the way out, or "" if the extra has its wheels."""
    if extra not in NEWEST_PYTHON:
        return ""
    package, newest = NEWEST_PYTHON[extra]
    if sys.version_info[:2] <= newest:
        return ""
    return (
        f"{package} had no wheel for Python {_dotted(sys.version_info[:2])} when this version of "
        f"Podium was made, so install Podium with Python {_dotted(newest)} or older."
    )


def _dotted(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))


def main() -> None:
    for extra in EXTRAS:
        if reason := why_unavailable(extra):
            print(f"The {extra} extra is left out. {reason}", file=sys.stderr)
    print(",".join(extra for extra in EXTRAS if not why_unavailable(extra)))


if __name__ == "__main__":
    main()
