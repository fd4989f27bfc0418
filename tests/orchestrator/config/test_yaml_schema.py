import json

import pytest
import yaml
from jsonschema import Draft7Validator

from gallery.yaml_reader import load_yaml
from orchestrator.config.parse import model_entries, parse_config
from orchestrator.errors import BrokenConfig
from scripts.yaml_schema import FILE, schema_text

VALIDATOR = Draft7Validator(json.loads(FILE.read_text(encoding="utf-8")))


def podium_accepts(text):
    document = load_yaml(text, "m.yaml")
    try:
        parsed = [parse_config(document, at, data) for at, data in model_entries(document)]
    except BrokenConfig:
        return False
    return all(notice.code != "unknown_key" for _, notices in parsed for notice in notices)


def test_the_schema_matches_the_config():
    assert FILE.read_text(encoding="utf-8") == schema_text(), "run `python -m scripts.yaml_schema`"
    Draft7Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize(
    ("text", "is_sound"),
    [
        ("parameters: {model: m.gguf, temperature: 1e-5, top_k: '40'}", True),
        ("stopwords: [no, 1.10]\ncutstrings: a\ntemplate:\nthreads:", True),
        ("flash_attention: true\ncache_type_k: Q8_0\nmmap: 'No'\ntensor_split: 3,1", True),
        ("low_vram: true\nfunction: {grammar: {triggers: [{word: x, at_start: false}]}}", True),
        ("download_files: {filename: a, uri: b}\nroles: {user: 'U: '}", True),
        ("[{name: a}, {name: b, alias: a}]", True),
        ("[{name: a}, {name: b, aliass: a}]", False),
        ("stop_words: [a]", False),
        ("temperature: 1", False),
        ("function: {grammar: {mixed: true}}", False),
        ("reasoning: {tag_pairs: [{start: a}]}", False),
        ("context_size: big", False),
        ("parameters: {top_p: 2}", False),
        ("cache_type_k: q9", False),
        ("mmap: maybe", False),
    ],
)
def test_an_editor_and_podium_agree(text, is_sound):
    assert VALIDATOR.is_valid(yaml.safe_load(text)) == podium_accepts(text) == is_sound
