import re

from orchestrator.config.catalog import Catalog
from scripts.yaml_reference import PAGE, updated


def test_the_reference_matches_the_config():
    page = PAGE.read_text(encoding="utf-8")
    assert page == updated(page), "run `python -m scripts.yaml_reference`"


def test_the_example_is_a_model_without_warnings(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "example.yaml").write_text(example)
    assert Catalog(tmp_path).get("assistant").notices == ()
