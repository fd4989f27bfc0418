"""Public test data, which lives beside the checkout and not in it."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("PODIUM_TEST_DATA", Path(__file__).parents[3] / "shared"))


def shared(relative):
    """The path of a data file. Where it is absent the test or module is skipped, except in CI."""
    path = SHARED / relative
    if not path.exists():
        reason = f"needs the public test data at {path} (see docs/internals/development.md)"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)
    return path


def chat_template(name):
    return shared(f"chat-templates/{name}.jinja").read_text(encoding="utf-8")
