import ctypes
import re
from pathlib import Path

import llama_cpp
import pytest

from backends.llama.memory.sizing import CACHE_TYPES
from orchestrator.config.schema.model import ModelConfig
from tests.support.models.random_model import write_random_model
from tests.support.workers import running_worker

PAGE = (Path(__file__).parents[3] / "docs/reference/yaml.md").read_text(encoding="utf-8")


def documented(key):
    return re.findall(r"`(\w+)`", re.search(rf"^\| `{key}` \|(.*?)\|", PAGE, re.MULTILINE)[1])


def first_token(model, name):
    with running_worker("backends.llama") as worker:
        worker.load(model, threads=1, attention={"cache_type_k": name, "cache_type_v": name})
        [token] = worker.generate(list(range(40)), max_tokens=1, top_logprobs=300).tokens
    return {rival.id: rival.logprob for rival in token.top}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("model") / "model.gguf")


@pytest.fixture(scope="module")
def exact(model):
    return first_token(model, "f32")


@pytest.mark.parametrize("key", ["cache_type_k", "cache_type_v"])
def test_the_manual_the_yaml_and_the_worker_have_the_same_types(key):
    accepted = ModelConfig.model_json_schema()["properties"][key]["anyOf"][0]["enum"]
    assert set(documented(key)) == set(accepted) == set(CACHE_TYPES)


def test_each_type_has_the_number_that_ggml_gives_it():
    signature = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int)
    type_name = signature(("ggml_type_name", llama_cpp.llama_cpp._lib))
    assert [type_name(number).decode() for number in CACHE_TYPES.values()] == list(CACHE_TYPES)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in documented("cache_type_k") if name != "f32"])
def test_every_documented_type_answers_nearly_as_an_exact_cache_does(model, exact, name):
    logprobs = first_token(model, name)
    errors = [abs(logprobs[token] - exact[token]) for token in logprobs.keys() & exact.keys()]
    assert sum(errors) / len(errors) < 0.4
