"""The guides' examples, as they stand on their pages."""

import importlib.util
import os

import pytest

from tests.docs import scenery
from tests.docs.pages import GUIDES, blocks_of
from tests.docs.reader import shows


def examples_of(page):
    return [block for block in blocks_of(page) if "not run" not in block.marks]


def require(module):
    if not importlib.util.find_spec(module):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {module}: make extras")


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples_of, GUIDES)), ids=lambda page: page.stem)
def test_a_reader_sees_what_the_page_shows(page, reader):
    for block in examples_of(page):
        for module in block.marks.get("needs", "").split():
            require(module)
        if given := block.marks.get("given"):
            getattr(scenery, given)(reader.models)
        reader.follow(block)


def test_only_what_the_page_lets_vary_may_differ():
    assert shows('"id": "call_…"', '"id": "call_5f"\n')
    assert shows("ready  365 MB", "ready 1,024 MB", numbers_vary=True)
    assert not shows("ready  365 MB", "ready  366 MB")
    assert not shows("ready  365 MB", "stopping  365 MB", numbers_vary=True)
    assert not shows("Paris", "Paris\nA warning")
    assert not shows("", "A warning")
