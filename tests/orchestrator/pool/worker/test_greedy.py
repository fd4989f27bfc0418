import asyncio
import json
import os
import sys
from dataclasses import replace

import pytest

from backends import registry
from backends.protocol import worker_pb2 as pb
from backends.registry import BackendEntry
from orchestrator.config.catalog import Catalog
from orchestrator.errors import LoadFailed
from orchestrator.pool.pool import Pool
from orchestrator.pool.worker.greedy import backends_to_try
from orchestrator.pool.worker.load_options import LoadDefaults, load_request
from tests.support.models.puppet import write_puppet


def configured(folder, text):
    (folder / "m.yaml").write_text(f"name: m\n{text}")
    return Catalog(folder).get("m")


def backend(name, module="", needs=()):
    return BackendEntry(name, module, needs, "transformers", recognises=lambda _: True)


@pytest.fixture
def dying_backend(tmp_path, monkeypatch):
    """It notes each start in the file `starts`, then dies as if built for another CPU."""
    (tmp_path / "dying.py").write_text(
        f"import signal; open({str(tmp_path / 'starts')!r}, 'a').write('x');"
        "print('last words', flush=True); signal.raise_signal(signal.SIGILL)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)  # for the core dump, where those are on
    return backend("dying", "dying")


@pytest.mark.parametrize(
    ("file", "first"),
    [
        ("a.gguf", "llama-cpp"),
        ("sub/a.gguf", "llama-cpp"),
        ("owner/name", "transformers"),
        ("voices/a.onnx", "piper"),
    ],
)
def test_the_likeliest_backend_goes_first(tmp_path, file, first):
    model = configured(tmp_path, f"parameters: {{model: {file}}}")

    assert backends_to_try(model, last_backend=None)[0].name == first


def failure_lines(model):
    async def load():
        async with Pool(LoadDefaults()).lease(model):
            pass

    with pytest.raises(LoadFailed) as raised:
        asyncio.run(load())
    return raised.value.message.splitlines()[1:]


def test_a_missing_extra_and_a_crash_each_say_what_to_do(tmp_path, monkeypatch, dying_backend):
    backends = (backend("absent", needs=("no_such_engine",)), dying_backend)
    monkeypatch.setattr(registry, "BACKENDS", backends)

    absent, dying = failure_lines(configured(tmp_path, ""))

    assert f"{sys.executable} -m pip install" in absent
    assert "'torch>=" in absent
    assert "Illegal instruction" in dying
    assert "last words" in dying
    assert "`podium engine build`" in dying


def test_an_extra_is_not_advised_for_another_backends_file(tmp_path, monkeypatch):
    llama, transformers, *_ = registry.BACKENDS
    absent = replace(transformers, needs=("no_such_engine",))
    monkeypatch.setattr(registry, "BACKENDS", (llama, absent))

    _, for_gguf = failure_lines(configured(tmp_path, "parameters: {model: missing.gguf}"))
    for_hub_id, _ = failure_lines(configured(tmp_path, "parameters: {model: owner/name}"))

    assert "pip install" in for_hub_id
    assert "pip install" not in for_gguf


def test_the_backend_is_remembered_and_a_changed_config_gets_a_new_worker(
    tmp_path, monkeypatch, dying_backend
):
    monkeypatch.setattr(registry, "BACKENDS", (dying_backend, *registry.BACKENDS))
    write_puppet(tmp_path / "m", ["Hi"])

    async def load_twice():
        pool = Pool(LoadDefaults())
        old, new = (configured(tmp_path, f"context_size: {size}") for size in (64, 128))
        async with pool.lease(old) as first:
            with pool.admit(new):
                async with pool.lease(new) as second:
                    assert (first.facts.context_size, second.facts.context_size) == (64, 128)
            assert await first.detokenize([65]) == [b"A"]
        await first.process.ended
        await pool.close()

    asyncio.run(load_twice())

    assert (tmp_path / "starts").read_text() == "x"


def test_the_yamls_load_options_reach_the_worker(tmp_path):
    model = configured(
        tmp_path,
        "threads: 3\ngpu_layers: 0\nmmap: false\nmmlock: true\nmain_gpu: 1\ntensor_split: 3,1\n"
        "flash_attention: false\ncache_type_k: q8_0\nrope_scaling: yarn\nyarn_beta_fast: 8\n"
        "lora_adapter: a.gguf\nlora_scale: 0.5\ncache_tokens: 900\nparallel: 2\n"
        "speculative: false\ndraft_model: d.gguf\n"
        "parameters: {model: m.gguf, batch: 64, rope_freq_base: 5000}",
    )

    request = load_request(model, LoadDefaults(threads=9, context_size=700))

    assert json.loads(request.config_json)["parameters"]["batch"] == 64
    request.ClearField("config_json")
    assert request == pb.LoadRequest(
        model=str(tmp_path / "m.gguf"),
        context_size=700,
        threads=3,
        batching={"batch_tokens": 64, "parallel": 2, "cache_tokens": 900},
        placement={
            "gpu_layers": 0,
            "mmap": False,
            "mlock": True,
            "main_gpu": 1,
            "tensor_split": [3, 1],
        },
        attention={
            "flash": False,
            "cache_type_k": "q8_0",
            "rope_scaling": pb.ROPE_SCALING_YARN,
            "rope_freq_base": 5000,
            "yarn_beta_fast": 8,
        },
        adapters=[{"path": str(tmp_path / "a.gguf"), "scale": 0.5}],
        drafting={"off": True, "model": str(tmp_path / "d.gguf")},
    )
