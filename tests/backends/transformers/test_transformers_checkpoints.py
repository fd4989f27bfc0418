"""Tiny random checkpoints: other model families, other tokenizers, and broken folders."""

import importlib.util
import json
from threading import Event

import grpc
import numpy as np
import pytest

from backends.protocol import worker_pb2 as pb
from backends.transformers.backend import TransformersBackend
from tests.support.workers import running_worker

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("torch"), reason="needs the transformers extra"
    ),
]

TINY = {"vocab_size": 280, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.5}
ATTENTION = {"num_attention_heads": 2, "max_position_embeddings": 32}
LLAMA = ATTENTION | {"num_key_value_heads": 2, "intermediate_size": 16, "pad_token_id": 0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
FAMILIES = {
    "gpt2": ATTENTION,
    "llama": LLAMA,
    "mistral": LLAMA | {"sliding_window": 4},
    "phi3": LLAMA | {"original_max_position_embeddings": 12, "rope_parameters": LONGROPE},
    "mamba": {},
    "openai-gpt": ATTENTION,  # it has no cache
    "bart": {"max_position_embeddings": 32, "decoder_layers": 1, "init_std": 0.5},
    "bert": ATTENTION,
}


def sentencepiece_tokenizer():
    from transformers import LlamaTokenizer

    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", "a", "b", "▁a"]
    vocab = {token: n for n, token in enumerate(tokens)}
    return LlamaTokenizer(vocab=vocab, merges=[("▁", "a")], add_bos_token=True)


def save(folder, family):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **TINY | FAMILIES[family])
    auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    model = getattr(transformers, auto).from_config(config).eval()
    if config.is_encoder_decoder:
        model.generation_config.forced_bos_token_id = 7
    model.save_pretrained(folder)
    sentencepiece_tokenizer().save_pretrained(folder)
    return model


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def inspect(folder, **options):
    return TransformersBackend().inspect(pb.LoadRequest(model=str(folder), **options))


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "bert"])
def test_chunks_and_caches_give_the_logits_of_one_whole_pass(tmp_path, family):
    import torch

    from backends.transformers.checkpoint.reader import Checkpoint
    from backends.transformers.decoder import TorchDecoder, TorchNetwork

    model, tokens = save(tmp_path, family), list(range(10, 26))
    start = Checkpoint(pb.LoadRequest(model=str(tmp_path))).decoder_start
    decoder = TorchDecoder(TorchNetwork(model, 3, start), num_prompt_tokens=8)
    for length in range(10, len(tokens)):
        while (logits := decoder.evaluate(tokens[:length])) is None:
            pass
        inputs = {"input_ids": tokens[:length]}
        if family == "bart":
            inputs = {"input_ids": tokens[:8], "decoder_input_ids": [2, 7, *tokens[8:length]]}
        whole = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()})
        assert logits == pytest.approx(whole.logits[0, -1].detach().numpy(), abs=1e-3)


@pytest.mark.parametrize(("family", "size"), [("gpt2", 32), ("bart", 31), ("llama", 100)])
def test_only_a_table_of_positions_limits_the_context(tmp_path, family, size):
    save(tmp_path, family)
    facts = inspect(tmp_path, context_size=100)
    assert facts.context_size == size
    assert any("context_size was lowered" in text for text in facts.warnings) == (size < 100)


def test_inspect_needs_no_weights_and_reads_every_file(tmp_path):
    save(tmp_path, "llama")
    (tmp_path / "model.safetensors").unlink()
    edit(tmp_path / "config.json", eos_token_id=5)
    edit(tmp_path / "generation_config.json", eos_token_id=[6, 2, 9999])
    templates = [
        {"name": name, "template": name.upper()} for name in ("default", "tool_use", "rag")
    ]
    edit(tmp_path / "tokenizer_config.json", chat_template=templates)
    facts = inspect(tmp_path, adapters=[{"path": "x"}], attention={"cache_type_k": "q8_0"})
    assert facts.vocabulary.end_tokens == [2, 6, 5]
    assert dict(facts.chat_templates) == {"default": "DEFAULT", "tool_use": "TOOL_USE"}
    assert [text.split()[0] for text in facts.warnings] == ["lora_adapter", "cache_type_k"]


def test_sentencepiece_has_byte_pieces_and_exactly_one_bos():
    from backends.transformers.checkpoint.vocabulary import TransformersVocabulary

    vocabulary = TransformersVocabulary(sentencepiece_tokenizer(), 280, [])
    pieces = [vocabulary.pieces[token] for token in vocabulary.encode("ab 🦙")]
    assert pieces == [b" a", b"b", b" ", b"\xf0", b"\x9f", b"\xa6", b"\x99"]
    for text in ("", "a", "<s>a", "<s><s>a"):
        ids = vocabulary.tokenize(pb.TokenizeRequest(text=text, as_prompt=True))
        assert (ids[0], ids.count(1)) == (1, 1)
    plain = vocabulary.tokenize(pb.TokenizeRequest(text="a</s>", plain=[{"end": 5}]))
    assert 2 not in plain
    assert b"".join(vocabulary.pieces[token] for token in plain) == b" a</s>"


def test_wordpiece_pieces_join_to_the_decode():
    from transformers import BertTokenizer

    from backends.transformers.checkpoint.pieces import read_pieces

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "play", "##ing", "."]
    tokenizer = BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})
    pieces = read_pieces(tokenizer, len(tokens))
    assert b"".join(pieces[5:]).decode() == f" {tokenizer.decode([5, 6, 7, 8])}" == " a playing."


@pytest.mark.parametrize("pooling", ["mean", "last", "max"])
def test_a_text_model_with_the_flag_also_embeds(tmp_path, pooling):
    model = save(tmp_path, "llama")
    config_json = json.dumps({"parameters": {"pooling": pooling}})
    request = pb.LoadRequest(model=str(tmp_path), task=pb.TASK_EMBED, config_json=config_json)
    loaded = TransformersBackend().load(request, lambda: None)
    assert {pb.CAPABILITY_GENERATE, pb.CAPABILITY_EMBED} <= set(loaded.facts.capabilities)
    texts = ["a b a b a", "b"]
    reply = loaded.embed(pb.EmbedRequest(texts=texts), Event())
    for text, vector in zip(texts, reply.vectors, strict=True):
        output = model.model(**sentencepiece_tokenizer()(text, return_tensors="pt"))
        states = output.last_hidden_state[0].detach().numpy()
        expected = {"mean": states.mean(0), "last": states[-1], "max": states.max(0)}[pooling]
        assert np.frombuffer(vector.unit, "<f4") @ expected / np.linalg.norm(expected) > 0.9999


@pytest.fixture(scope="module")
def worker():
    with running_worker("backends.transformers") as worker:
        yield worker


def refusal(worker, folder, **options):
    with pytest.raises(grpc.RpcError) as raised:
        worker.load(folder, **options)
    assert raised.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    return raised.value.details()


def test_an_encoder_is_refused_as_a_text_model(worker, tmp_path):
    save(tmp_path, "bert")
    details = refusal(worker, tmp_path, model_class="AutoModelForCausalLM")
    assert "bert model, which cannot generate" in details


@pytest.mark.parametrize("model_class", ["OVModelForCausalLM", "AutoModelForSeq2SeqLM"])
def test_an_unknown_or_unfit_class_is_refused(worker, tmp_path, model_class):
    save(tmp_path, "llama")
    details = refusal(worker, tmp_path, model_class=model_class)
    assert model_class in details
    assert "set it to AutoModelForCausalLM" in details


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_hidden_layers": 3}, "such as model.layers.2."),
        ({"intermediate_size": 8}, "such as model.layers.0.mlp"),
        ({"architectures": ["LlamaForTokenClassification"]}, "cannot generate"),
        ({"model_type": "unheard-of"}, "unheard-of"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(worker, tmp_path, changes, cause):
    save(tmp_path, "llama")
    edit(tmp_path / "config.json", **changes)
    assert cause in refusal(worker, tmp_path)


@pytest.mark.parametrize(("lost", "cause"), [("model.*", "weights"), ("tokenizer*", "tokenizer")])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_folder_that_lacks_files_is_refused(worker, tmp_path, family, lost, cause):
    save(tmp_path, family)
    for file in tmp_path.glob(lost):
        file.unlink()
    assert cause in refusal(worker, tmp_path).replace(str(tmp_path), "")


def test_a_checkpoints_own_code_runs_only_if_trusted(worker, tmp_path):
    save(tmp_path, "llama")
    (tmp_path / "own.py").write_text("raise RuntimeError('the code ran')")
    edit(tmp_path / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})
    assert "trust_remote_code: true" in refusal(worker, tmp_path)
    assert "the code ran" in refusal(worker, tmp_path, trust_remote_code=True)
