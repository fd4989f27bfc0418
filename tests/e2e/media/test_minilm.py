"""The real MiniLM models on both engines, against transformers called directly."""

import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from gallery.importer.process import import_checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("torch"), reason="needs the transformers extra"
    ),
]

TEXTS = [
    "The cat sat on the mat.",
    "Crème brûlée, naïve CAFÉ; don't e-mail $5.99!",
    "東京は日本の首都です。がぎぐ 你好，世界",
    "안녕하세요, 반갑습니다",
    "I love it 😀🎉 so much ❤️",
    "Привет,\tмир\n[SEP] unaffable",
    "A long report about harbours and their tides. " * 20,
]
QUERY = "How many people live in Berlin?"
PASSAGES = [
    "Berlin is well known for its museums.",
    "New York City is famous for the Metropolitan Museum of Art.",
    "Berlin has a population of 3,520,031 registered inhabitants.",
    "",
]


def download(repository):
    return snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"])


@pytest.fixture(scope="module")
def embedder():
    return download("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="module")
def cross_encoder():
    return download("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture(scope="module")
def states(embedder):
    """For each text, those of its tokens."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(embedder), AutoModel.from_pretrained(embedder)
    outputs = (model(**tokenizer(text, return_tensors="pt")) for text in TEXTS)
    return [output.last_hidden_state[0].detach().numpy() for output in outputs]


def assert_embeds(server, model, states, pool):
    reply = server.openai.embeddings.create(model=model, input=TEXTS)
    assert reply.usage.prompt_tokens == sum(map(len, states))
    for text, item, expected in zip(TEXTS, reply.data, map(pool, states), strict=True):
        assert item.embedding @ expected / np.linalg.norm(expected) >= 0.999, text


def test_the_imported_gguf_agrees_with_transformers(server, embedder, states):
    import_checkpoint(embedder, server.folder / "minilm.gguf", "f16", lambda _: None)
    assert_embeds(server, server.add_model("minilm.gguf"), states, lambda rows: rows.mean(0))


def test_the_transformers_backend_follows_the_folder(server, embedder, states):
    folder = shutil.copytree(embedder, server.folder / "by-cls")
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    model = server.add_model(folder.name)
    assert_embeds(server, model, states, lambda rows: rows[0])
    error = server.post("/v1/embeddings", model=model, input="word " * 300).json()["error"]
    assert "at most 256. Split it, or raise context_size, up to 512" in error["message"]


def test_both_engines_tokenize_as_the_tokenizer_would(server, embedder, cross_encoder):
    from transformers import AutoTokenizer

    import_checkpoint(embedder, server.folder / "tokens.gguf", "f16", lambda _: None)
    expected = AutoTokenizer.from_pretrained(embedder).encode("Unheard of kittens")
    for file in ("tokens.gguf", str(embedder), str(cross_encoder)):
        (link := server.folder / f"link-{len(file)}-{Path(file).name}").symlink_to(file)
        body = {"model": server.add_model(link.name), "content": "Unheard of kittens"}
        assert server.whole("/v1/tokenize", **body)["tokens"] == expected[1:-1]
        assert server.whole("/v1/tokenize", **body, add_special=True)["tokens"] == expected
        spelled = server.whole("/v1/detokenize", **body, tokens=expected[1:-1])
        assert spelled["content"] == "unheard of kittens"


def test_localais_own_example_runs(server, states):
    model = server.add_model("all-MiniLM-L6-v2", backend="sentencetransformers", embeddings=True)
    assert_embeds(server, model, states, lambda rows: rows.mean(0))


def test_a_cross_encoder_reranks_with_no_flag(server, cross_encoder):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    pairs = AutoTokenizer.from_pretrained(cross_encoder)(
        [QUERY] * len(PASSAGES), PASSAGES, padding=True, return_tensors="pt"
    )
    logits = AutoModelForSequenceClassification.from_pretrained(cross_encoder)(**pairs).logits
    (server.folder / "marco").symlink_to(cross_encoder)
    model = server.add_model("marco")
    reply = server.whole("/v1/rerank", model=model, query=QUERY, documents=PASSAGES)
    assert reply["results"][0]["document"] == {"text": PASSAGES[2]}
    scores = {result["index"]: result["relevance_score"] for result in reply["results"]}
    assert scores == pytest.approx(dict(enumerate(logits.sigmoid()[:, 0].tolist())), rel=1e-3)
    assert reply["usage"]["total_tokens"] == pairs["attention_mask"].sum()


def test_both_engines_cut_a_long_text_as_the_tokenizer_would(server, embedder):
    from transformers import AutoModel, AutoTokenizer

    text = "Harbours and unaffable tides. " * 40 + "A cat sat on the mat. " * 80
    cut = AutoTokenizer.from_pretrained(embedder)(
        text, truncation=True, max_length=256, return_tensors="pt"
    )
    expected = AutoModel.from_pretrained(embedder)(**cut).last_hidden_state[0].mean(0).detach()
    import_checkpoint(embedder, server.folder / "cutting.gguf", "f16", lambda _: None)
    (server.folder / "cutting").symlink_to(embedder)
    for file in ("cutting.gguf", "cutting"):
        model = server.add_model(file, context_size=256)
        reply = server.whole("/v1/embeddings", model=model, input=text, truncate=True)
        assert reply["usage"]["prompt_tokens"] == 256
        assert reply["data"][0]["embedding"] @ (expected / expected.norm()).numpy() >= 0.9999


def test_a_cross_encoder_cuts_the_document_as_the_tokenizer_would(server, cross_encoder):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    documents = [PASSAGES[0], PASSAGES[2] + " The tides come and go." * 150]
    pairs = AutoTokenizer.from_pretrained(cross_encoder)(
        [QUERY] * 2, documents, padding=True, truncation="only_second", return_tensors="pt"
    )
    logits = AutoModelForSequenceClassification.from_pretrained(cross_encoder)(**pairs).logits
    (server.folder / "cutting-marco").symlink_to(cross_encoder)
    body = {"model": server.add_model("cutting-marco"), "query": QUERY, "documents": documents}
    reply = server.whole("/v1/rerank", **body, truncate=True)
    scores = {result["index"]: result["relevance_score"] for result in reply["results"]}
    assert scores == pytest.approx(dict(enumerate(logits.sigmoid()[:, 0].tolist())), rel=1e-3)
