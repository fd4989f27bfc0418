"""A GPTQ folder is served. SmolLM2-135M is packed here, and llama.cpp's converter judges."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGUFReader, dequantize

from gallery.importer.checkpoint import as_floats, list_tensors
from gallery.importer.convert import convert
from tests.gallery.mock_hub import serving
from tests.gallery.tiny_checkpoint import random_weights
from tests.support.llama_cpp_converter import convert_with_llama_cpp, needs_converter
from tests.support.models.gptq import Packing, tiny_gptq
from tests.support.models.real_models import smollm2_135m_checkpoint
from tests.support.server import COMPLETIONS, podium, running_server

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def smollm_gptq(tmp_path_factory):
    """Its matrices differ in all that the converter lets differ, which the bits may not."""
    source, folder = smollm2_135m_checkpoint(), tmp_path_factory.mktemp("gptq") / "SmolLM2-GPTQ"
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors", "onnx", "runs"))
    weights = {name: as_floats(t.read(), t.dtype) for name, t in list_tensors(source).items()}
    usual = Packing(sym=False, least_zero=1)  # the converter does not wrap a zero of 0 around
    by_module = {
        "q_proj": replace(usual, group_size=128),  # a width of 576 leaves a last group of 64
        "k_proj": replace(usual, sym=True),
        "v_proj": replace(usual, desc_act=True),
    }
    others = {name: one for name in weights for module, one in by_module.items() if module in name}
    return usual.save(folder, usual.pack_all(weights, others)[0], nested=True)


def state_of(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@needs_converter
@pytest.mark.timeout(600)  # its first run fetches the converter
def test_the_weights_are_those_of_llama_cpps_converter(smollm_gptq, tmp_path):
    theirs = convert_with_llama_cpp(smollm_gptq, tmp_path / "theirs.gguf", "--outtype=f32")
    expected = {tensor.name: tensor.data for tensor in GGUFReader(theirs).tensors}
    convert(smollm_gptq, tmp_path / "ours.gguf", "auto", lambda _: None)
    ours = GGUFReader(tmp_path / "ours.gguf").tensors

    assert {tensor.name for tensor in ours} == expected.keys()
    assert {tensor.tensor_type.name for tensor in ours} == {"F32", "F16", "Q4_0", "Q5_0", "Q8_0"}
    for tensor in ours:
        values, reference = dequantize(tensor.data, tensor.tensor_type), expected[tensor.name]
        allowance = abs(reference).max() / 220 if tensor.tensor_type.name == "Q8_0" else 0
        assert abs(values - reference).max() <= allowance, tensor.name


def test_localais_yaml_gets_a_real_answer(smollm_gptq, server):
    folder = server.folder / "smollm-gptq"
    shutil.copytree(smollm_gptq, folder, copy_function=os.link)
    (folder / "model.safetensors").rename(folder / "smollm-4bit.safetensors")
    before = state_of(folder)
    block = {"model_base_name": "smollm-4bit", "device": "cuda:0", "triton": False}
    block["use_fast_tokenizer"] = True
    name = server.add_model(folder.name, backend="autogptq", autogptq=block, context_size=512)

    answer = server.chat(name, QUESTION, max_tokens=24)

    assert "Paris" in answer.text
    assert answer.warnings == []
    assert state_of(folder) == before
    server.wait_for_log("150 copied exactly into Q5_0, 30 .* 30 ")


def test_a_bare_folder_is_imported_once_and_follows_its_source(server):
    def logprobs():
        body = {"prompt": "the", "max_tokens": 3, "temperature": 0, "logprobs": 1}
        reply = server.whole(COMPLETIONS, model="bare", **body)
        return reply["choices"][0]["logprobs"]["token_logprobs"]

    def imports():
        return list(server.folder.glob(".imported/bare-*/*.gguf"))

    folder = tiny_gptq(server.folder / "bare")
    assert "bare" in [model.id for model in server.openai.models.list()]
    first = logprobs()
    (made,) = imports()
    written = made.stat().st_mtime_ns
    other = server.add_model("bare", backend="vllm", quantization="gptq")
    assert "ignored_key" not in server.complete(other, "the", max_tokens=1).warning_codes
    assert (imports(), made.stat().st_mtime_ns) == ([made], written)

    weights = {name: weight / 9 for name, weight in random_weights().items()}
    Packing().save(folder, Packing().pack_all(weights)[0])
    assert not np.allclose(logprobs(), first, atol=0.1)
    assert imports() == [made]


def test_a_refusal_reaches_the_client(server):
    tiny_gptq(server.folder / "marlin", checkpoint_format="marlin")
    response = server.post(COMPLETIONS, model="marlin", prompt="the")
    assert response.is_error
    assert "(marlin). Use a ready-made GGUF" in response.json()["error"]["message"]


def test_doctor_imports_a_folder_to_check_it_unless_it_may_not_load(tmp_path):
    def doctor(*flags):
        report = json.loads(podium("doctor", "--json", "--models-path", tmp_path, *flags).stdout)
        return {model["name"]: model for model in report["models"]}, report["findings"]

    tiny_gptq(tmp_path / "fine")
    assert "would have to be imported" in doctor("--no-load")[0]["fine"]["unchecked"]
    assert not (tmp_path / ".imported").exists()

    os.truncate(tiny_gptq(tmp_path / "cut") / "model.safetensors", 9000)
    models, findings = doctor()
    assert models["fine"]["context_size"] == 128
    assert [one["code"] for one in findings if one["model"] == "cut"] == ["model_load_failed"]


def test_a_folder_is_installed_or_run_by_its_path_and_a_repository_by_its_name(tmp_path):
    folder, models = tiny_gptq(tmp_path / "Tiny-v1.5-GPTQ"), tmp_path / "models"
    installed = podium("models", "install", folder, "--name", "kept", "--models-path", models)
    assert installed.returncode == 0, installed.stderr
    assert "7 copied exactly into Q4_0" in installed.stderr
    (models / "hub.yaml").write_text(
        "name: hub\nbackend: autogptq\nparameters: {model: owner/tiny}"
    )

    with serving({path.name: path.read_bytes() for path in folder.iterdir()}) as hub:
        environment = os.environ | {"HF_ENDPOINT": hub.url, "HF_TOKEN": "test-token"}
        with running_server(models, folder, env=environment | {"no_proxy": "127.0.0.1"}) as server:
            replies = {
                server.complete(name, "the", max_tokens=4, temperature=0).text
                for name in (folder.name, "kept", "hub")
            }
    assert len(replies) == 1
