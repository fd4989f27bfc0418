"""What an import writes and what it refuses, on a checkpoint that needs no torch."""

import tracemalloc

import numpy as np
import pytest
from gguf import GGUFReader, GGUFValueType, TokenType

from gallery.errors import GalleryError
from gallery.importer.convert import convert
from gallery.importer.output_types import OUTPUT_TYPES
from tests.gallery.importer.llama_cpp_model import load, logits, tokenize
from tests.gallery.tiny_checkpoint import (
    BEGIN,
    BYTE_LEVEL,
    END,
    TEMPLATE,
    TOKENIZER,
    TOOL,
    VOCAB_SIZE,
    random_weights,
    update_json,
    write_weights,
)

NORM = "model.norm.weight"
VALUES = "model.layers.0.self_attn.v_proj.weight"


@pytest.fixture
def metadata(checkpoint, folder):
    """Imports the checkpoint as the test has left it."""

    def read():
        convert(checkpoint, folder / "out.gguf", "f16", lambda _: None)
        fields = GGUFReader(folder / "out.gguf").fields
        return {key.removeprefix("tokenizer.ggml."): f.contents() for key, f in fields.items()}

    return read


@pytest.fixture
def refusal(checkpoint, folder):
    """The message of an import that must fail before it converts anything."""

    def message():
        with pytest.raises(GalleryError) as raised:
            convert(checkpoint, folder / "out.gguf", "f16", pytest.fail)
        assert not list(folder.iterdir())
        return str(raised.value)

    return message


@pytest.mark.parametrize("output_type", OUTPUT_TYPES)
def test_every_type_runs_in_llama_cpp(checkpoint, folder, output_type):
    convert(checkpoint, folder / "out.gguf", output_type, lambda _: None)
    assert [path.name for path in folder.iterdir()] == ["out.gguf"]
    with load(folder / "out.gguf") as model:
        ids = tokenize(model, " the<tool><end>")
        assert ids == [TOKENIZER["model"]["vocab"]["Ġthe"], TOOL, END]
        assert np.isfinite(logits(model, ids)).all()


def test_added_tokens_are_typed_and_the_rest_is_padding(metadata):
    written = metadata()
    assert len(set(written["tokens"])) == VOCAB_SIZE
    kinds = written["token_type"]
    assert kinds[BEGIN - 1 : TOOL + 2] == [
        TokenType.NORMAL,
        TokenType.CONTROL,
        TokenType.CONTROL,
        TokenType.USER_DEFINED,
        TokenType.UNUSED,
    ]


def test_the_recommended_sampling_is_carried_over(checkpoint, metadata, caplog):
    recommended = {"temperature": 1, "top_k": 20, "repetition_penalty": 1.25, "top_p": "high"}
    update_json(checkpoint / "generation_config.json", **recommended, suppress_tokens=[7, 9999])
    written = metadata()
    assert {key: value for key, value in written.items() if "sampling" in key} == {
        "general.sampling.temp": 1.0,
        "general.sampling.top_k": 20,
        "general.sampling.penalty_repeat": 1.25,
    }
    assert written["suppress_tokens"] == [7]
    assert "top_p is left out" in caplog.text
    assert "suppress_tokens are left out" in caplog.text


def test_end_tokens_come_from_the_generation_config_too(checkpoint, folder, metadata, caplog):
    update_json(checkpoint / "generation_config.json", eos_token_id=[7, END, 8, 9, 9999])
    written = metadata()
    assert [written[f"{kind}_token_id"] for kind in ("eos", "eot", "eom")] == [END, 7, 8]
    assert written["podium.end_token_ids"] == [END, 7, 8, 9]
    field = GGUFReader(folder / "out.gguf").fields["podium.end_token_ids"]
    assert field.types == [GGUFValueType.ARRAY, GGUFValueType.INT32]
    assert "9999" in caplog.text


def test_older_files_name_the_special_tokens(checkpoint, metadata):
    update_json(checkpoint / "tokenizer_config.json", eos_token=None, add_bos_token=True)
    update_json(checkpoint / "special_tokens_map.json", eos_token={"content": "<late>"})
    update_json(checkpoint / "added_tokens.json", **{"<late>": TOOL + 1, "<beyond>": VOCAB_SIZE})
    written = metadata()
    assert written["podium.end_token_ids"] == [TOOL + 1]
    assert (written["bos_token_id"], written["add_bos_token"]) == (BEGIN, True)
    assert len(written["tokens"]) == VOCAB_SIZE


@pytest.mark.parametrize("place", ["string", "list", "files"])
def test_chat_templates_are_found(checkpoint, metadata, place):
    expected = {"tokenizer.chat_template": TEMPLATE}
    if place != "string":
        expected = {"tokenizer.chat_template": "Grüße", "tokenizer.chat_template.tool_use": "T"}
    if place == "list":
        named = [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "Grüße"}]
        update_json(checkpoint / "tokenizer_config.json", chat_template=named)
    if place == "files":
        (checkpoint / "chat_template.jinja").write_text("Grüße", encoding="utf-8")
        (checkpoint / "additional_chat_templates").mkdir()
        (checkpoint / "additional_chat_templates/tool_use.jinja").write_text("T")
    assert expected.items() <= metadata().items()


def test_tensors_that_follow_from_others_are_skipped(checkpoint, folder, metadata):
    weights = random_weights()
    redundant = {
        "lm_head.weight": weights["model.embed_tokens.weight"],
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, np.float32),
    }
    write_weights(checkpoint / "model.safetensors", weights | redundant)
    assert metadata()["GGUF.tensor_count"] == len(weights)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"architectures": ["GPT2LMHeadModel"], "hidden_size": None}, "GPT2LMHeadModel"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised (awq)"),
        ({"hidden_act": "gelu"}, "activation gelu"),
        ({"hidden_size": "wide"}, "config.json is malformed (hidden_size"),
        ({"num_key_value_heads": 3}, "3 key-value heads"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope type dynamic"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope type longrope"),
        ({"rope_parameters": {"rope_type": "linear"}}, "factor"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1}}}, "differ by layer"),
        ({"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}}, "beta_fast"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"architectures": ["Qwen2ForCausalLM"], "rope_scaling": {"type": "llama3"}}, "llama3"),
        ({"architectures": ["Qwen2ForCausalLM"], "head_dim": 32}, "head_dim"),
        ({"architectures": ["Qwen3ForCausalLM"], "attention_bias": True}, "attention_bias"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"num_hidden_layers": 10**9}, "model.layers.1.input_layernorm.weight"),
        ({"intermediate_size": 128}, "has the shape (96, 64)"),
        ({"vocab_size": 100}, "the model has 100"),
    ],
)
def test_configs_are_refused_by_name(checkpoint, refusal, changes, named):
    update_json(checkpoint / "config.json", **changes)
    assert named in refusal()


def split_then_bytes(pattern):
    split = {
        "type": "Split",
        "pattern": {"Regex": pattern},
        "behavior": "Isolated",
        "invert": False,
    }
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"pre_tokenizer": split_then_bytes("[a-z]+")}, "[a-z]+"),
        ({"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}, "add_prefix_space=True"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        ({"model": {"type": "Unigram", "vocab": [["a", 0.0]]}}, "Unigram"),
        ({"model": TOKENIZER["model"] | {"ignore_merges": True}}, "ignore_merges=True"),
        ({"added_tokens": [{"id": END, "content": "he"}]}, "2 ids to the token 'he'"),
        ({"added_tokens": []}, "no end token"),
    ],
)
def test_tokenizers_are_refused_by_name(checkpoint, refusal, changes, named):
    update_json(checkpoint / "tokenizer.json", **changes)
    assert named in refusal()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"score.weight": np.ones(2, np.float32)}, "unknown tensor score.weight"),
        ({NORM: np.ones(64, np.int8)}, f"{NORM} of type I8"),
    ],
)
def test_tensors_are_refused_by_name(checkpoint, refusal, changes, named):
    write_weights(checkpoint / "model.safetensors", random_weights() | changes)
    assert named in refusal()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("kept_bytes", [None, 0, 20, -1])
def test_a_missing_or_cut_file_is_named(checkpoint, refusal, name, kept_bytes):
    path = checkpoint / name
    if kept_bytes is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:kept_bytes])
    assert name in refusal()


def test_a_tokenizer_model_of_another_format_is_named(checkpoint, refusal):
    (checkpoint / "tokenizer.json").unlink()
    (checkpoint / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")
    assert "not a SentencePiece model" in refusal()


@pytest.mark.parametrize("shard", ["model-00002-of-00002.safetensors", "../outside.safetensors"])
def test_shards_must_lie_in_the_folder(checkpoint, tmp_path, refusal, shard):
    (checkpoint / "model.safetensors").rename(tmp_path / "outside.safetensors")
    update_json(checkpoint / "model.safetensors.index.json", weight_map={NORM: shard})
    assert shard in refusal()


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e6, "beyond f16")])
def test_a_failure_halfway_leaves_nothing(checkpoint, folder, value, cause):
    weights = random_weights()
    weights[VALUES][3, 5] = value
    write_weights(checkpoint / "model.safetensors", weights)
    with pytest.raises(GalleryError, match=f"{VALUES}.*{cause}"):
        convert(checkpoint, folder / "out.gguf", "f16", lambda _: None)
    assert not list(folder.iterdir())


def test_an_existing_file_is_not_overwritten(checkpoint, folder):
    (folder / "out.gguf").write_text("mine")
    with pytest.raises(GalleryError, match="already exists"):
        convert(checkpoint, folder / "out.gguf", "f16", pytest.fail)
    assert (folder / "out.gguf").read_text() == "mine"


def test_memory_stays_near_one_tensor(checkpoint, folder):
    one_layer = random_weights()
    weights = {
        name.replace(".0.", f".{layer}."): values
        for layer in range(40)
        for name, values in one_layer.items()
    }
    write_weights(checkpoint / "model.safetensors", weights)
    update_json(checkpoint / "config.json", num_hidden_layers=40)
    tracemalloc.start()
    try:
        convert(checkpoint, folder / "out.gguf", "f32", lambda _: None)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (folder / "out.gguf").stat().st_size / 4
