from functools import cache

import pytest

from gallery.yaml_reader import dump_yaml, load_yaml, read_yaml
from orchestrator.config.catalog import Catalog
from orchestrator.tools.function_block.planning import call_patterns
from tests.support.shared_data import shared

GALLERY = shared("localai/gallery")


def test_every_base_config_is_a_valid_model(tmp_path):
    bases = {
        path.stem: read_yaml(path).data.get("config_file")
        for path in GALLERY.glob("*.yaml")
        if path.name != "index.yaml"
    }
    configs = {name: text for name, text in bases.items() if text}
    assert len(configs) == 81
    for name, text in configs.items():
        data = load_yaml(text, name).data | {"name": name}
        (tmp_path / f"{name}.yaml").write_text(dump_yaml(data), encoding="utf-8")

    catalog = Catalog(tmp_path)

    assert catalog.problems == []
    assert [model.name for model in catalog.models()] == sorted(configs)
    assert "<|im_end|>" in catalog.get("chatml").config.stopwords
    assert catalog.get("chatml").templates.chat.endswith("<|im_start|>assistant\n")


def merged(base, overrides):
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: merged(base.get(key), value) for key, value in overrides.items()}


@cache
def base_config(url):
    path = GALLERY / url.rpartition("/")[2].partition("@")[0]
    text = read_yaml(path).data.get("config_file") if path.is_file() else ""
    return load_yaml(text, url).data if text else {}


@pytest.mark.slow
def test_every_entry_is_a_valid_model_whose_regexes_compile(tmp_path):
    entries = read_yaml(GALLERY / "index.yaml").data
    configs = [
        merged(base_config(entry.get("url") or ""), entry.get("overrides") or {})
        | {"name": f"m{n}"}
        for n, entry in enumerate(entries)
    ]
    (tmp_path / "all.yaml").write_text(dump_yaml(configs), encoding="utf-8")

    catalog = Catalog(tmp_path)

    assert (catalog.problems, len(catalog.models())) == ([], 1709)
    for function in {model.config.function for model in catalog.models()}:
        assert call_patterns(function).problems == []
