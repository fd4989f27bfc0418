"""The generated references, against the product. The YAML's is tested beside the config."""

import pytest

from scripts import cli_reference, http_reference


@pytest.mark.parametrize("script", [cli_reference, http_reference], ids=["cli", "http"])
def test_the_page_is_what_its_script_would_write(script):
    page = script.PAGE.read_text(encoding="utf-8")

    assert page == script.updated(page), f"run `python -m {script.__name__}`"
