"""Imported checkpoints, run by real llama.cpp, against the same checkpoints run by transformers."""

import importlib
import json
from types import SimpleNamespace

import numpy as np
import pytest

from gallery.errors import GalleryError
from gallery.importer.convert import convert
from tests.gallery.importer.llama_cpp_model import load, logits, tokenize
from tests.gallery.tiny_checkpoint import update_json
from tests.support.models.real_models import smollm2_135m, smollm2_135m_checkpoint

pytestmark = pytest.mark.slow

# Logits have a spread of about 1.
TOLERANCE = 2e-3
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LINEAR = {"rope_type": "linear", "factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.fixture(scope="module")
def torch():
    """Imported late, like the next two, so that collecting the everyday tests stays quick."""
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def transformers(torch):
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def trained(transformers):
    return importlib.import_module("tests.gallery.importer.trained_tokenizers")


@pytest.fixture
def tiny(torch, transformers, tmp_path):
    folder = tmp_path / "checkpoint"

    def save(family, dtype="float32", shard_size="1GB", **settings):
        sizes = {
            "vocab_size": 512,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 256,
            "eos_token_id": 2,
        }
        config = transformers.AutoConfig.for_model(family, **sizes | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        torch.manual_seed(0)
        for name, weights in model.named_parameters():
            # Large enough that attention is sharp, and no norm or bias is left neutral.
            torch.nn.init.normal_(weights, mean=1.0 if "norm" in name else 0.0, std=0.15)
        model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)

    def expected_logits(ids):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return model(torch.tensor([ids])).logits[0].detach().numpy()

    def imported(output_type="f32"):
        path = tmp_path / f"{output_type}.gguf"
        path.unlink(missing_ok=True)
        convert(folder, path, output_type, lambda _: None)
        return load(path)

    return SimpleNamespace(
        folder=folder, save=save, expected_logits=expected_logits, imported=imported
    )


def largest_error(tiny, expected, ids, output_type="f32"):
    with tiny.imported(output_type) as model:
        return np.abs(logits(model, ids) - expected).max()


def random_ids(count=96):
    return np.random.default_rng(0).integers(0, 400, count).tolist()


@pytest.mark.parametrize(
    ("family", "tokenizer_kind", "settings"),
    [
        ("llama", "sentencepiece", {"dtype": "float16", "num_key_value_heads": 4}),
        ("llama", "llama3", {"dtype": "bfloat16", "tie_word_embeddings": True}),
        ("llama", "smollm", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
        ("mistral", "sentencepiece", {"dtype": "bfloat16", "shard_size": "60KB"}),
        ("mistral", "tekken", {"head_dim": 32, "sliding_window": None}),
        ("qwen2", "qwen", {"dtype": "bfloat16", "tie_word_embeddings": True}),
        ("qwen2", "qwen", {"shard_size": "100KB"}),
        ("qwen3", "qwen", {"dtype": "bfloat16", "head_dim": 32}),
        ("mixtral", "sentencepiece", {"dtype": "bfloat16", "num_local_experts": 4}),
        ("qwen2_moe", "qwen", EXPERTS | {"shared_expert_intermediate_size": 128}),
        ("qwen3_moe", "qwen", EXPERTS | {"norm_topk_prob": True, "head_dim": 32}),
    ],
)
def test_each_family_gives_the_same_ids_and_logits(tiny, trained, family, tokenizer_kind, settings):
    tiny.save(family, **settings)
    if tokenizer_kind == "sentencepiece":
        tokenizer = trained.save_sentencepiece(tiny.folder)
    else:
        tokenizer = trained.save_byte_level(tiny.folder, tokenizer_kind)
    assert (tiny.folder / "model.safetensors").exists() == ("shard_size" not in settings)

    text = "".join(trained.SAMPLES)
    ids = tokenizer.encode(text)
    with tiny.imported() as model:
        assert tokenize(model, text) == ids
        assert np.abs(logits(model, ids) - tiny.expected_logits(ids)).max() < TOLERANCE


@pytest.mark.parametrize("rope_key", ["rope_parameters", "rope_scaling"])
@pytest.mark.parametrize(
    ("family", "rope"),
    [
        ("llama", {"rope_type": "default"}),
        ("llama", LINEAR),
        ("llama", LLAMA3),
        ("mistral", YARN),
        ("qwen2", YARN | {"attention_factor": 1.5}),
        ("qwen3", YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}),
    ],
)
def test_rope_settings_carry_over(tiny, trained, family, rope, rope_key):
    tiny.save(family, head_dim=16, rope_parameters=rope | {"rope_theta": 500.0})
    trained.save_byte_level(tiny.folder, "qwen")
    config_path = tiny.folder / "config.json"
    if rope_key == "rope_scaling":
        config = json.loads(config_path.read_text())
        old = config.pop("rope_parameters")
        old["type"] = old.pop("rope_type")
        config |= {"rope_theta": old.pop("rope_theta"), "rope_scaling": old}
        config_path.write_text(json.dumps(config))
    ids = random_ids()
    expected = tiny.expected_logits(ids)
    assert largest_error(tiny, expected, ids) < TOLERANCE

    # The comparison must be able to tell: without its scaling, or its base, the model is far off.
    theta = 10_000.0 if rope["rope_type"] == "default" else 500.0
    update_json(config_path, rope_parameters=None, rope_scaling=None, rope_theta=theta)
    assert largest_error(tiny, expected, ids) > 100 * TOLERANCE


@pytest.mark.parametrize(
    ("family", "settings"),
    [("mistral", {}), ("qwen2", {"use_sliding_window": True, "max_window_layers": 1})],
)
def test_a_sliding_window_limits_the_context_to_what_is_exact(tiny, trained, family, settings):
    tiny.save(family, sliding_window=32, **settings)
    trained.save_byte_level(tiny.folder, "qwen")
    ids = random_ids(33)
    with tiny.imported() as model:
        errors = np.abs(logits(model, ids) - tiny.expected_logits(ids)).max(axis=1)
        (length,) = (v for key, v in model.metadata.items() if key.endswith(".context_length"))
    assert errors[: int(length)].max() < TOLERANCE < errors[int(length)]


@pytest.mark.parametrize(("output_type", "limit"), [("f16", 0.005), ("q8_0", 0.05), ("q4_0", 0.5)])
def test_smaller_types_stay_near(tiny, trained, output_type, limit):
    tiny.save("llama", dtype="bfloat16", rope_parameters=LLAMA3 | {"rope_theta": 500.0})
    trained.save_byte_level(tiny.folder, "llama3")
    ids = random_ids()
    with tiny.imported(output_type) as model:
        assert np.abs(logits(model, ids) - tiny.expected_logits(ids)).mean() < limit


MARKED = ["<s>one</s>two", "a<tool call>b", "</s></s>\n"]


@pytest.mark.parametrize("kind", ["gpt2", "smollm", "llama3", "llama3-merging", "qwen", "tekken"])
def test_byte_level_ids(tiny, trained, kind):
    tiny.save("llama")
    tokenizer = trained.save_byte_level(tiny.folder, kind)
    with tiny.imported() as model:
        for text in [*trained.texts(200, seed=1), *MARKED, ""]:
            assert tokenize(model, text) == tokenizer.encode(text), text
        spaced = b"a , b . it 's"
        assert model.detokenize(model.tokenize(spaced, add_bos=False)) == spaced


@pytest.mark.parametrize("prefix", [True, False])
@pytest.mark.parametrize(
    "files", [["tokenizer.model"], ["tokenizer.json"], ["tokenizer.model", "tokenizer.json"]]
)
def test_sentencepiece_ids(tiny, trained, files, prefix):
    tiny.save("llama")
    tokenizer = trained.save_sentencepiece(tiny.folder, files, prefix)
    original = trained.sentencepiece.SentencePieceProcessor(
        model_proto=trained.train_sentencepiece(add_dummy_prefix=prefix)
    )
    with tiny.imported() as model:
        for text in trained.texts(200, seed=1):
            assert tokenize(model, text) == original.encode(text, add_bos=True), text
        # On a leading space transformers differs from SentencePiece, which llama.cpp follows.
        for text in [*map(str.lstrip, trained.texts(200, seed=2)), *MARKED]:
            assert tokenize(model, text) == tokenizer.encode(text), text


def test_sentencepiece_ids_in_llama_2s_rope_key(tiny, trained):
    tiny.save("llama")
    trained.save_sentencepiece(tiny.folder, ["tokenizer.json"])
    steps = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    path = tiny.folder / "tokenizer.json"
    update_json(path, pre_tokenizer=None, normalizer={"type": "Sequence", "normalizers": steps})
    update_json(tiny.folder / "tokenizer_config.json", add_prefix_space=None)
    tokenizer = trained.Tokenizer.from_file(str(path))
    with tiny.imported() as model:
        for text in [*trained.texts(200, seed=1), *MARKED]:
            assert tokenize(model, text) == tokenizer.encode(text).ids, text


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"model_type": "unigram"}, "type Unigram"),
        ({"normalization_rule_name": "nmt_nfkc"}, "normaliser nmt_nfkc"),
        ({"byte_fallback": False}, "without byte fallback"),
    ],
)
def test_other_sentencepiece_models_are_refused(tiny, trained, options, named):
    tiny.save("llama")
    (tiny.folder / "tokenizer.model").write_bytes(trained.train_sentencepiece(**options))
    with pytest.raises(GalleryError, match=named):
        tiny.imported()


QUESTIONS = ["What is the capital of France?", "Write a Python function that adds 12 to 345."]


def test_smollm2_has_the_same_ids_and_greedy_answers(torch, transformers, trained, tmp_path):
    folder = smollm2_135m_checkpoint()
    # This class runs tokenizer.json as published; GPT2Tokenizer drops its splitting of digits.
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    convert(folder, tmp_path / "f16.gguf", "f16", lambda _: None)

    with load(tmp_path / "f16.gguf") as exact, load(smollm2_135m()) as installed:
        assert installed.metadata["tokenizer.chat_template"] == tokenizer.chat_template
        for text in trained.texts(200, seed=1):
            assert tokenize(installed, text) == tokenizer.encode(text), text

        for question in QUESTIONS:
            prompt = tokenizer.apply_chat_template(
                [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
            )
            ids = tokenizer.encode(prompt)
            assert tokenize(installed, prompt) == ids
            whole = reference.generate(torch.tensor([ids]), max_new_tokens=24, do_sample=False)
            *history, _ = whole = whole[0].tolist()
            answering = slice(len(ids) - 1, None)
            # The best token after every prefix of the answer is the greedy answer.
            assert logits(exact, history)[answering].argmax(axis=1).tolist() == whole[len(ids) :]

            # Q8_0 can tip a near tie, so its distributions are compared and not its choices.
            expected = reference(torch.tensor([history])).logits[0, answering].log_softmax(-1)
            actual = torch.tensor(logits(installed, history)[answering]).log_softmax(-1)
            assert (expected.exp() * (expected - actual)).sum(-1).mean() < 0.03
    (tmp_path / "f16.gguf").unlink()
