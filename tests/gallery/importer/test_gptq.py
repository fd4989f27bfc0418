"""The import of GPTQ checkpoints, on a tiny one."""

import json
import logging
import tracemalloc

import numpy as np
import pytest
from gguf import GGMLQuantizationType, GGUFReader, dequantize

from gallery.errors import GalleryError
from gallery.importer.checkpoint import list_tensors
from gallery.importer.convert import convert, read_model
from gallery.importer.gptq.blocks import best_storage, encode
from gallery.importer.gptq.packing import join_packed, unpack
from gallery.importer.gptq.settings import QuantizationConfig
from tests.gallery.importer.llama_cpp_model import load, logits
from tests.gallery.sites import config, quietly, tree
from tests.gallery.tiny_checkpoint import random_weights, update_json, write_weights
from tests.support.models.gptq import Packing, words_of

DOWN, UP = "model.layers.0.mlp.down_proj", "model.layers.0.mlp.up_proj"
WEIGHT = np.random.default_rng(1).standard_normal((64, 160), np.float32)
WEIGHT[::5] = abs(WEIGHT[::5])  # so their zero is 0, which wraps around in the first format


def packed_module(folder, parts, **settings):
    write_weights(folder / "model.safetensors", {f"m.{name}": part for name, part in parts.items()})
    return join_packed(list_tensors(folder), QuantizationConfig(**settings))["m.weight"]


def stored(tensor):
    """As llama.cpp's own Python reads it back."""
    storage = best_storage(tensor)
    return storage.dtype, dequantize(encode(tensor, storage), GGMLQuantizationType[storage.dtype])


def imported(checkpoint, output, output_type="auto", **options):
    convert(checkpoint, output, output_type, quietly, **options)
    tensors = GGUFReader(output).tensors
    return {t.name: (t.tensor_type.name, dequantize(t.data, t.tensor_type)) for t in tensors}


def saved(checkpoint, change=lambda tensors: None, packing=Packing(), **settings):  # noqa: B008
    tensors, _ = packing.pack_all(random_weights())
    change(tensors)
    return packing.save(checkpoint, tensors, **settings)


def test_three_bit_fields_run_across_words():
    words = np.array([[0b11 << 30 | 0b101, 1 << 31 | 1, 0b010 << 29 | 0b10]], "<u4")
    fields = unpack(words, 3)[0]
    assert {n: field for n, field in enumerate(fields) if field} == {0: 5, 10: 7, 21: 5, 31: 2}


@pytest.mark.parametrize(
    ("bits", "sym", "dtype"),
    [
        (2, True, "Q4_0"),
        (2, False, "Q4_0"),
        (3, True, "Q4_0"),
        (3, False, "Q4_0"),
        (4, True, "Q4_0"),
        (4, False, "Q5_0"),
        (8, True, "Q8_0"),
    ],
)
def test_whole_groups_are_copied_exactly(tmp_path, bits, sym, dtype):
    for size, layout, has_g_idx in [
        (32, "gptq", True),
        (128, "gptq_v2", False),
        (-1, "gptq", False),
    ]:
        packing = Packing(bits, size, sym, checkpoint_format=layout)
        parts, expected = packing.pack(WEIGHT)
        if not has_g_idx:
            del parts["g_idx"]
        kind, values = stored(packed_module(tmp_path, parts, **vars(packing)))
        assert kind == dtype
        assert np.array_equal(values, expected)


@pytest.mark.parametrize(
    "packing", [Packing(desc_act=True), Packing(group_size=16), Packing(bits=8, sym=False)]
)
def test_others_are_rounded_to_8_bits(tmp_path, packing):
    parts, expected = packing.pack(WEIGHT)
    kind, values = stored(packed_module(tmp_path, parts, **vars(packing)))
    assert kind == "Q8_0"
    assert abs(values - expected).max() <= abs(expected).max() / 220


def test_rows_that_are_not_whole_blocks_become_f16(tmp_path):
    parts, expected = Packing().pack(WEIGHT[:, :72])
    kind, values = stored(packed_module(tmp_path, parts))
    assert kind == "F16"
    assert np.array_equal(values, expected.astype(np.float16))


def test_words_may_be_narrower(tmp_path):
    parts, expected = Packing().pack(WEIGHT)
    parts["qweight"] = np.ascontiguousarray(parts["qweight"].T).view("<i2").T
    parts["qzeros"] = parts["qzeros"].view("<i2")
    assert np.array_equal(stored(packed_module(tmp_path, parts))[1], expected)


@pytest.mark.parametrize(
    ("bits", "offsets"),
    [(2, [0x55555555]), (4, [0x11111111]), (3, [0x24924924, 0x92492492, 0x49249249]), (4, None)],
)
def test_gptqmodels_zeros_are_read_whichever_way_it_lowered_them(tmp_path, bits, offsets):
    packing = Packing(bits, 128, sym=False, checkpoint_format="gptq_v2" if offsets else "gptq")
    parts, expected = packing.pack(WEIGHT)
    if offsets:
        words = parts["qzeros"].view("<u4")
        words -= np.resize(np.array(offsets, "<u4"), words.shape[1])
    tensor = packed_module(tmp_path, parts, meta={"quantizer": ["gptqmodel:2.2.0"]})
    assert np.array_equal(stored(tensor)[1], expected)


def test_symmetric_zeros_outweigh_a_wrong_label(tmp_path):
    parts, expected = Packing(checkpoint_format="gptq_v2").pack(WEIGHT)
    assert np.array_equal(stored(packed_module(tmp_path, parts, sym=True))[1], expected)


@pytest.mark.slow
def test_memory_follows_the_packed_size(tmp_path):
    side, generator = 8192, np.random.default_rng(0)
    parts = {
        "qweight": generator.integers(2**31, size=(side // 8, side), dtype=np.int32),
        "qzeros": words_of(np.full((side // 128, side), 7), 4),
        "scales": np.ones((side // 128, side), np.float16),
    }
    tensor = packed_module(tmp_path, parts, group_size=128)
    tracemalloc.start()
    encode(tensor, best_storage(tensor))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3 * parts["qweight"].nbytes  # in float32, the matrix takes 8 times as much


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "Qwen2ForCausalLM"])
def test_a_mixed_checkpoint_equals_its_floats(checkpoint, folder, caplog, architecture):
    update_json(checkpoint / "config.json", architectures=[architecture], tie_word_embeddings=False)
    weights = random_weights()
    weights["lm_head.weight"] = -weights["model.embed_tokens.weight"]
    if architecture == "Qwen2ForCausalLM":
        for name in (f"model.layers.0.self_attn.{part}_proj" for part in "qkv"):
            weights[f"{name}.bias"] = weights[f"{name}.weight"][:, 0]
    others = {"lm_head.weight": Packing(8), f"{UP}.weight": None, f"{DOWN}.weight": Packing(3, 64)}
    tensors, floats = Packing().pack_all(weights, others)
    write_weights(checkpoint / "model.safetensors", floats)
    expected = imported(checkpoint, folder / "floats.gguf", "f32")

    del tensors[f"{DOWN}.g_idx"]
    Packing().save(checkpoint, tensors | {f"{DOWN}.bias": np.zeros(64, np.float16)}, nested=True)
    with caplog.at_level(logging.INFO):
        found = imported(checkpoint, folder / "auto.gguf")
    assert "6 copied exactly into Q4_0, 1 copied exactly into Q8_0" in caplog.text
    assert [found[name][0] for name in ("token_embd.weight", "blk.0.ffn_up.weight")] == ["F16"] * 2
    for each in (found, imported(checkpoint, folder / "f32.gguf", "f32")):
        assert each.keys() == expected.keys()
        assert all(np.array_equal(each[name][1], expected[name][1]) for name in expected)


def with_experts(checkpoint, packings):
    """As Mixtral, with an expert for each packing. Gives the weights as floats."""
    sizes = {"num_local_experts": len(packings), "num_experts_per_tok": 2}
    update_json(checkpoint / "config.json", architectures=["MixtralForCausalLM"], **sizes)
    weights, others, block = random_weights(), {}, "model.layers.0.block_sparse_moe"
    weights[f"{block}.gate.weight"] = WEIGHT[: len(packings), :64]
    for part, name in (("gate", "w1"), ("down", "w2"), ("up", "w3")):
        dense = weights.pop(f"model.layers.0.mlp.{part}_proj.weight")
        for index, packing in enumerate(packings):
            weights[f"{block}.experts.{index}.{name}.weight"] = np.roll(dense, index)
            others[f"{block}.experts.{index}.{name}.weight"] = packing
    tensors, floats = Packing().pack_all(weights, others)
    Packing().save(checkpoint, tensors)
    return np.stack([floats[f"{block}.experts.{n}.w2.weight"] for n in range(len(packings))])


@pytest.mark.parametrize(
    ("odd_one", "dtype", "error"),
    [
        (Packing(3), "Q4_0", 0),
        (Packing(sym=False), "Q5_0", 0),
        (Packing(desc_act=True), "Q8_0", 0.02),
        (None, "F16", 0.002),
    ],
)
def test_experts_share_the_format_that_holds_them_all(checkpoint, folder, odd_one, dtype, error):
    expected = with_experts(checkpoint, [odd_one, Packing(), Packing()])
    kind, values = imported(checkpoint, folder / "m.gguf")["blk.0.ffn_down_exps.weight"]
    assert (kind, values.shape) == (dtype, expected.shape)
    assert abs(values - expected).max() <= error


@pytest.mark.slow
def test_llama_cpp_runs_packed_experts(checkpoint, folder):
    with_experts(checkpoint, [Packing()] * 4)
    results = []
    for output_type in ("f32", "auto", "q8_0"):
        convert(checkpoint, folder / output_type, output_type, quietly)
        with load(folder / output_type) as model:
            results.append(logits(model, [1, 2, 3]).ravel())
    assert np.corrcoef(results).min() > 0.99


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_experts_per_tok": 5}, "the number or the size"),
        ({"mlp_only_layers": [0]}, "only some of its layers"),
        ({"norm_topk_prob": False}, "norm_topk_prob False"),
    ],
)
def test_experts_that_llama_cpp_would_run_wrongly_are_refused(checkpoint, folder, changes, cause):
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    fields = sizes | {"architectures": ["Qwen3MoeForCausalLM"], "norm_topk_prob": True}
    update_json(checkpoint / "config.json", **fields | changes)
    with pytest.raises(GalleryError, match=cause):
        convert(checkpoint, folder / "m.gguf", "auto", quietly)


def test_fused_experts_are_refused_before_their_download(checkpoint):
    with_experts(checkpoint, [Packing()] * 2)
    index = {"weight_map": {"model.layers.0.mlp.experts.gate_up_proj": "absent.safetensors"}}
    (checkpoint / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(GalleryError, match="experts in one tensor"):
        read_model(checkpoint)


def test_packed_weights_need_their_config(checkpoint, folder):
    (saved(checkpoint) / "quantize_config.json").unlink()
    with pytest.raises(GalleryError, match=r"no quantize_config\.json"):
        convert(checkpoint, folder / "m.gguf", "auto", quietly)


def test_a_quantised_head_is_used_although_the_config_ties_it(checkpoint, folder):
    parts, head = Packing().pack(random_weights()["model.embed_tokens.weight"])
    saved(checkpoint, lambda tensors: tensors.update({f"lm_head.{n}": p for n, p in parts.items()}))
    assert np.array_equal(imported(checkpoint, folder / "m.gguf")["output.weight"][1], head)


def test_weights_are_found_under_their_names(checkpoint, folder):
    def first_weight(name, **options):
        return imported(checkpoint, folder / f"{name}.gguf", **options)["output_norm.weight"][1][0]

    def write(name, mark):
        marked = {"model.norm.weight": np.full(64, mark, np.float16)}
        write_weights(checkpoint / f"{name}.safetensors", tensors | marked)

    tensors, _ = Packing().pack_all(random_weights())
    Packing().save(checkpoint, tensors, "any.name", model_file_base_name="chosen")
    write("any.name", 1)
    assert first_weight("alone") == 1
    write("other", 2)
    with pytest.raises(GalleryError, match=r"model_base_name.*one of: any\.name, other"):
        first_weight("unclear")
    write("gptq_model-4bit-32g", 3)
    assert first_weight("usual") == 3
    write("chosen-00001-of-00002", 4)
    # One module's tensors may lie in two shards.
    write_weights(
        checkpoint / "chosen-00002-of-00002.safetensors", {f"{UP}.scales": tensors[f"{UP}.scales"]}
    )
    shards = {str(n): f"chosen-0000{n}-of-00002.safetensors" for n in (1, 2)}
    (checkpoint / "chosen.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert first_weight("configured") == 4
    assert first_weight("given", base_name="other") == 2


def transposed(name):
    return lambda tensors: tensors.update({name: tensors[name].T})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"checkpoint_format": "marlin"}, r"repacked for a kernel \(marlin\).*ready-made GGUF"),
        ({"is_marlin_format": True}, "marlin"),
        ({"quant_method": "awq", "nested": True}, r"already quantised \(awq\)"),
        ({"bits": 5}, "of 5 bits"),
        ({"change": transposed(f"{UP}.qweight")}, "up_proj as GPTQ.*do not fit"),
        ({"change": lambda t: t.pop(f"{UP}.qzeros")}, "lacks qzeros"),
        ({"change": lambda t: t[f"{UP}.g_idx"].fill(2)}, "group that has no scales"),
        ({"change": lambda t: t.pop(f"{UP}.g_idx"), "desc_act": True}, "g_idx is missing"),
        ({"change": lambda t: t.update({f"{UP}.bias": np.ones(96, "f2")})}, r"up_proj\.bias"),
        ({"change": lambda t: t[f"{UP}.scales"].fill(np.nan)}, "scales holds NaN"),
    ],
)
def test_what_would_be_garbage_is_refused(checkpoint, folder, options, cause):
    with pytest.raises(GalleryError, match=cause):
        convert(saved(checkpoint, **options), folder / "m.gguf", "auto", quietly)
    assert tree(folder) == []


def test_a_pickle_is_refused(checkpoint, folder):
    (saved(checkpoint) / "model.safetensors").rename(checkpoint / "gptq_model-4bit-32g.bin")
    with pytest.raises(GalleryError, match=r"pickle \(\.bin"):
        convert(checkpoint, folder / "m.gguf", "auto", quietly)


@pytest.mark.slow
def test_a_coarse_type_is_a_warning(checkpoint, folder, caplog):
    saved(checkpoint, packing=Packing(desc_act=True))
    assert imported(checkpoint, folder / "m.gguf", "q4_0")["blk.0.ffn_up.weight"][0] == "Q4_0"
    assert "rounds them a second time" in caplog.text


@pytest.mark.slow
def test_a_repository_is_installed(checkpoint, hub, installer, folder):
    saved(checkpoint, base_name="Tiny-4bit.no-act.order")
    hub.files = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    installer.install("owner/tiny", quietly)
    tensors = GGUFReader(folder / config(folder, "tiny")["parameters"]["model"]).tensors
    assert {tensor.tensor_type.name for tensor in tensors} == {"F32", "F16", "Q4_0"}


@pytest.mark.slow
def test_a_repository_that_nothing_runs_is_not_downloaded(checkpoint, hub, installer, folder):
    saved(checkpoint, checkpoint_format="marlin")
    hub.files = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    with pytest.raises(GalleryError, match=r"owner/tiny cannot be served.*marlin"):
        installer.install("owner/tiny", quietly)
    assert tree(folder) == []
