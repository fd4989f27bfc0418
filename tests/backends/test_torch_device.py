"""Where torch models go, on GPUs that torch is made to report."""

import json
import os
from pathlib import Path
from threading import Event

import pytest

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad
from tests.support.gpus import fake_torch_gpus, held_bytes
from tests.support.models.media import needs, write_tiny_pipeline
from tests.support.server import running_server
from tests.support.workers import running_worker

pytestmark = needs("torch", "transformers", "diffusers")

MB = 10**6
MARGIN = 512 * 2**20
TRAINED = 131072
# Keys and values of two layers, each with two heads of 32, in 16 bits.
TOKEN_BYTES = 2 * 2 * 64 * 2


def save_llama(folder, dtype="bfloat16", family="llama", **settings):
    import transformers

    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁"]
    vocab = {token: n for n, token in enumerate(tokens)}
    transformers.LlamaTokenizer(vocab=vocab, merges=[]).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 8192, "vocab_size": len(tokens)}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {"head_dim": 32, "max_position_embeddings": TRAINED}
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder)
    return model.num_parameters()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """6.4 MB in 16 bits."""
    save_llama(folder := tmp_path_factory.mktemp("llama"))
    return folder


@pytest.fixture(scope="module")
def painter(tmp_path_factory):
    write_tiny_pipeline(folder := tmp_path_factory.mktemp("painter"))
    return folder


@pytest.fixture
def gpus(tmp_path, monkeypatch, llama, painter):
    """Gives GPUs to this process, and to the workers that it starts."""

    def install(*sizes, **options):
        for name, value in fake_torch_gpus(tmp_path, *sizes, **options).items():
            monkeypatch.setenv(name, value)
        monkeypatch.syspath_prepend(Path(__file__).parents[1] / "support" / "gpu")
        import fake_gpu_torch

        fake_gpu_torch.register(monkeypatch.setattr)

    return install


def inspect(folder, **options):
    from backends.transformers.backend import TransformersBackend

    return TransformersBackend().inspect(pb.LoadRequest(model=str(folder), **options))


def load_painter(folder, **options):
    from backends.diffusers.backend import DiffusersBackend

    request = pb.LoadRequest(model=str(folder), threads=1, **options)
    return DiffusersBackend().load(request, lambda: None)


@pytest.mark.parametrize(
    ("options", "name", "unified", "free"),
    [
        ({"kind": "cuda"}, "CUDA0", False, 2000 * MB - MARGIN),
        ({"kind": "cuda", "unified": True}, "CUDA0", True, 2000 * MB - MARGIN),
        ({"kind": "rocm"}, "ROCm0", False, 2000 * MB - MARGIN),
        ({"kind": "mps"}, "MTL0", True, 2000 * MB),
    ],
)
@pytest.mark.parametrize("model_class", ["", "SentenceTransformer"])
def test_a_gpu_is_named_and_measured(gpus, llama, model_class, options, name, unified, free):
    gpus(2000 * MB, **options)
    facts = inspect(llama, model_class=model_class, context_size=512)

    memory = facts.memory
    used = memory.weights_bytes + memory.cache_bytes
    assert memory.gpus == [
        pb.DeviceMemory(name=name, unified=unified, used_bytes=used, free_bytes=free)
    ]
    assert (memory.gpu_bytes, memory.free_gpu_bytes) == (used, free)
    assert (memory.placement, facts.warnings) == (f"all layers on {name}, as bfloat16", [])


@pytest.mark.parametrize(
    ("saved", "kind", "placement", "numbers", "warns"),
    [
        ("float32", "cuda", {}, "float16", False),
        ("float32", "mps", {"half_precision": True}, "float16", False),
        ("bfloat16", "old-cuda", {}, "float16", True),
        ("bfloat16", "cuda", {"full_precision": True}, "float32", False),
        ("bfloat16", "cuda", {"gpu_layers": 0, "half_precision": True}, "float32", False),
    ],
)
def test_the_kind_of_numbers(gpus, tmp_path, saved, kind, placement, numbers, warns):
    parameters = save_llama(tmp_path / "model", saved)
    gpus(2000 * MB, kind=kind)
    facts = inspect(tmp_path / "model", placement=placement)

    assert facts.memory.placement.endswith(f"as {numbers}")
    assert facts.memory.weights_bytes == parameters * int(numbers[-2:]) // 8
    assert ["set f16: false" in warning for warning in facts.warnings] == [True] * warns


SMALL, LARGE = MARGIN + 4 * MB, MARGIN + 40 * MB


@pytest.mark.parametrize(
    ("sizes", "options", "place", "warns"),
    [
        ([SMALL], {}, "the CPU, as float32", True),
        ([0], {}, "the CPU, as float32", True),
        ([SMALL], {"budget": {"ram_bytes": 10 * MB}}, "the CPU, as bfloat16", True),
        ([LARGE], {"context_size": -1}, "the CPU, as float32", True),
        ([SMALL, LARGE], {}, "CUDA1", False),
        ([LARGE, LARGE], {"placement": {"main_gpu": 1}}, "CUDA1", False),
        ([SMALL, LARGE], {"placement": {"main_gpu": 0}}, "CUDA0", False),
        ([SMALL], {"placement": {"gpu_layers": 99}}, "CUDA0", False),
    ],
)
def test_a_model_goes_where_it_fits_unless_it_is_placed(gpus, llama, sizes, options, place, warns):
    gpus(*sizes)
    facts = inspect(llama, **options)

    assert facts.memory.placement.startswith(f"all layers on {place}")
    assert bool(facts.memory.gpus) == bool(facts.memory.gpu_bytes) == ("CPU" not in place)
    assert ["runs on the CPU" in warning for warning in facts.warnings] == [True] * warns


def test_a_gpu_that_is_not_there_is_refused(gpus, painter):
    gpus(LARGE)
    with pytest.raises(CannotLoad, match="numbered 0 to 0"):
        load_painter(painter, placement={"main_gpu": 1})


def test_a_default_context_is_the_trained_length_cut_to_what_fits(gpus, llama):
    roomy = inspect(llama, budget={"ram_bytes": 1000 * MB})
    tight = inspect(llama, budget={"ram_bytes": 50 * MB})
    hopeless = inspect(llama, budget={"ram_bytes": MB})
    asked = inspect(llama, budget={"ram_bytes": 50 * MB}, context_size=100_000)

    assert (roomy.context_size, roomy.context_reason) == (TRAINED, "the model's trained length")
    spare = 50 * MB - tight.memory.weights_bytes
    assert tight.context_size == spare // (2 * TOKEN_BYTES) // 256 * 256
    assert tight.context_reason == "cut from the trained 131,072 tokens to fit in 50.0 MB of memory"
    assert roomy.memory.cache_bytes == tight.memory.cache_bytes == 8192 * 2 * TOKEN_BYTES
    assert hopeless.context_size == 4096
    assert (asked.context_size, asked.context_reason) == (100_000, "")
    assert asked.memory.cache_bytes == 100_000 * 2 * TOKEN_BYTES

    gpus(LARGE)
    on_gpu = inspect(llama)
    spare = 40 * MB - on_gpu.memory.weights_bytes
    assert on_gpu.context_size == spare // TOKEN_BYTES // 256 * 256
    assert on_gpu.context_reason.endswith("to fit in 40.0 MB on CUDA0")


def test_unified_memory_is_no_larger_than_the_budget(gpus, llama):
    gpus(2000 * MB, kind="mps")
    facts = inspect(llama, budget={"ram_bytes": 30 * MB})
    assert facts.context_reason.endswith("to fit in 30.0 MB on MTL0")


def test_a_sliding_layer_counts_only_its_window(tmp_path):
    layers = ["sliding_attention", "full_attention"]
    save_llama(tmp_path, family="gemma3_text", layer_types=layers, sliding_window=100)
    assert inspect(tmp_path, context_size=1000).memory.cache_bytes == 1100 * TOKEN_BYTES


def test_what_could_be_unloaded_counts_before_the_load_and_not_in_it(gpus, llama, tmp_path):
    gpus(MARGIN + 10 * MB)
    with running_worker("backends.transformers") as first:
        memory = first.load(llama, threads=1, task=pb.TASK_EMBED).memory
        assert held_bytes(tmp_path) == [memory.weights_bytes]
        assert len(first.generate("Hi", max_tokens=3, end_tokens=[]).ids) == 3
        assert first.stub.Embed(pb.EmbedRequest(texts=["Hi"])).vectors

        budget = {"ram_bytes": 1000 * MB, "reclaimable_bytes": {"CUDA0": memory.gpu_bytes}}
        assert not inspect(llama).memory.gpus
        assert inspect(llama, budget=budget).memory.gpus
        with running_worker("backends.transformers") as second:
            assert not second.load(llama, threads=1, budget=budget).memory.gpus


@pytest.mark.parametrize(
    ("size", "options", "place"),
    [
        (LARGE, {}, "CUDA0, as float16"),
        (LARGE, {"placement": {"full_precision": True}}, "CUDA0, as float32"),
        (LARGE, {"options": ["torch_dtype:bf16"]}, "CUDA0, as bfloat16"),
        (MARGIN + 1000, {}, "the CPU, as float32"),
    ],
)
def test_a_pipeline_takes_what_it_reports(gpus, painter, tmp_path, size, options, place):
    gpus(size)
    model = load_painter(painter, **options)

    memory, on_gpu = model.facts.memory, "CPU" not in place
    assert memory.placement == f"all layers on {place}"
    assert held_bytes(tmp_path) == [memory.weights_bytes * on_gpu]
    assert [gpu.used_bytes for gpu in memory.gpus] == [memory.gpu_bytes] * on_gpu
    assert bool(model.facts.warnings) != on_gpu
    assert model.draw(pb.DrawRequest(prompt="a", width=64, height=64, steps=1), Event()).pngs


def test_a_pipeline_that_was_saved_in_bfloat16_stays_so(gpus, painter, tmp_path):
    import torch
    from diffusers import DiffusionPipeline

    DiffusionPipeline.from_pretrained(painter, dtype=torch.bfloat16).save_pretrained(tmp_path / "b")
    gpus(LARGE)
    assert load_painter(tmp_path / "b").facts.memory.placement.endswith("as bfloat16")


@pytest.mark.parametrize("source", ["checkpoint", "pipeline", "single file"])
def test_no_weight_is_made_in_32_bits_first(gpus, llama, painter, monkeypatch, source):
    import diffusers
    import torch

    from backends.transformers.backend import TransformersBackend

    def as_from_a_single_file(file, dtype):
        """The real one needs the hub. It builds each part from its config, like this."""
        unet = diffusers.UNet2DConditionModel
        built = unet.from_config(unet.load_config(painter / "unet")).to(dtype)
        return diffusers.StableDiffusionPipeline.from_pretrained(painter, unet=built, dtype=dtype)

    def note(module, name, weight):
        if weight is not None and not weight.is_meta:
            made.add(weight.dtype.itemsize)

    monkeypatch.setattr(
        diffusers.StableDiffusionPipeline, "from_single_file", as_from_a_single_file
    )
    gpus(LARGE)
    made = set()
    with torch.nn.modules.module.register_module_parameter_registration_hook(note):
        if source == "checkpoint":
            TransformersBackend().load(pb.LoadRequest(model=str(llama), threads=1), lambda: None)
        elif source == "pipeline":
            load_painter(painter)
        else:
            config = json.dumps({"diffusers": {"pipeline_type": "StableDiffusionPipeline"}})
            load_painter(next(painter.glob("unet/*.safetensors")), config_json=config)
    assert (made, torch.get_default_dtype()) == ({2}, torch.float32)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_server_answers_and_draws_on_a_gpu(llama, painter, tmp_path, kind):
    ledger = tmp_path / "gpus"
    (tmp_path / "llama").symlink_to(llama)
    (tmp_path / "painter").symlink_to(painter)
    env = os.environ | fake_torch_gpus(ledger, 2000 * MB, kind=kind)
    with running_server(tmp_path, env=env) as server:
        assert server.complete(server.add_model("llama"), "Hi", max_tokens=2).completion_tokens
        (text_bytes,) = held_bytes(ledger)
        body = {"model": server.add_model("painter"), "prompt": "a", "size": "64x64", "steps": 1}
        assert server.whole("/v1/images/generations", **body)["data"]
        assert held_bytes(ledger)[0] > text_bytes > 0
