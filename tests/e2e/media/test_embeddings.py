"""Embeddings and rerank on llama.cpp, with models that the tests write."""

import base64

import numpy as np
import pytest

from tests.support.models.random_model import ARCHITECTURES, write_random_model
from tests.support.models.tiny_bert import POSITIONS, WIDTH, write_tiny_bert
from tests.support.openai_schema import assert_valid

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
TEXTS = ["the quick brown fox", "a", "jumps over the lazy dog " * 9]


def vectors(server, model, texts, **body):
    reply = server.whole(EMBEDDINGS, model=model, input=texts, **body)
    return np.array([item["embedding"] for item in reply["data"]])


def refusal(server, path, **body):
    response = server.post(path, **body)
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


@pytest.fixture(scope="module")
def bert(server):
    """With no flag, and with more context than it has positions for."""
    write_tiny_bert(server.folder / "bert.gguf")
    return server.add_model("bert.gguf", context_size=2 * POSITIONS)


@pytest.fixture(scope="module")
def short_bert(server, bert):
    return server.add_model("bert.gguf", context_size=32)


@pytest.fixture(scope="module")
def reranker(server):
    write_tiny_bert(server.folder / "reranker.gguf", classifier=True)
    return server.add_model("reranker.gguf", reranking=True, context_size=64)


def test_base64_in_a_batch_equals_floats_alone(server, bert):
    reply = server.whole(EMBEDDINGS, model=bert, input=TEXTS, encoding_format="base64")
    assert [item["index"] for item in reply["data"]] == [0, 1, 2]
    for text, item in zip(TEXTS, reply["data"], strict=True):
        decoded = np.frombuffer(base64.b64decode(item["embedding"]), "<f4")
        assert decoded == pytest.approx(vectors(server, bert, text)[0], abs=2e-3)
        assert np.linalg.norm(decoded) == pytest.approx(1)


def test_many_texts_keep_their_order_through_the_openai_client(server, bert):
    reply = server.openai.embeddings.create(model=bert, input=["a", "b", "c"] * 100)
    expected = np.tile(vectors(server, bert, ["a", "b", "c"]), (100, 1))
    assert np.array([item.embedding for item in reply.data]) == pytest.approx(expected, abs=2e-3)
    assert reply.usage.prompt_tokens == reply.usage.total_tokens == 300 * len("[a]")


def test_the_reply_fits_the_schema_and_names_what_was_ignored(server, bert):
    reply = server.whole(EMBEDDINGS, model=bert, input="a", user="me", task="text-matching")
    of_request, of_model = (warning["message"] for warning in reply["warnings"])
    assert "'task'." in of_request
    assert str(POSITIONS) in of_model
    assert_valid(reply, "CreateEmbeddingResponse")


@pytest.mark.parametrize(
    ("path", "fields"), [(EMBEDDINGS, {"input": "a"}), (RERANK, {"query": "a", "documents": ["b"]})]
)
def test_a_reply_says_that_an_edit_is_broken(server, path, fields):
    file = write_tiny_bert(server.folder / f"{path[4:]}-edited.gguf", classifier=path == RERANK)
    model = server.add_model(file.name, context_size=64)
    assert server.whole(path, model=model, **fields)["warnings"] == []

    (server.folder / f"{model}.yaml").write_text("context_size: [")

    (warning,) = server.whole(path, model=model, **fields)["warnings"]
    assert warning["code"] == "broken_edit"


@pytest.mark.parametrize("path", ["/embeddings", "/v1/engines/{}/embeddings"])
def test_localais_other_paths_answer(server, bert, path):
    body = {"input": "a"} | ({} if "{}" in path else {"model": bert})
    assert server.whole(path.format(bert), **body)["model"] == bert


def test_the_openapi_document_has_the_bodies(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    assert all("requestBody" in paths[path]["post"] for path in (EMBEDDINGS, RERANK, "/v2/rerank"))


def test_dimensions_cuts_and_then_normalises(server, bert):
    start = vectors(server, bert, "abc")[0, :8]
    cut = vectors(server, bert, "abc", dimensions=8)[0]
    assert cut == pytest.approx(start / np.linalg.norm(start), abs=1e-5)


def test_a_long_input_is_read_to_its_end(server, bert):
    first, second = vectors(server, bert, ["a " * 600 + letter * 300 for letter in ("b ", "c ")])
    assert first @ second < 0.99


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            {"input": ["a", "a " * 2047]},
            "input[1] has 2049 tokens, but the model takes at most 2048",
        ),
        ({"input": "a" * 200_000}, "input[0] has 200000 characters"),
        ({"input": [1, 2]}, "check_embedding_ctx_length=False"),
        ({"input": [[1, 2]]}, "check_embedding_ctx_length=False"),
        ({"input": []}, "from 1 to 2048"),
        ({"input": ["a"] * 2049}, "from 1 to 2048"),
        ({"input": ["a", ""]}, "input[1]"),
        ({"input": ""}, "at least 1 character"),
        ({"input": {"text": "a"}}, "valid string"),
        ({"input": "a", "dimensions": WIDTH + 1}, f"have only {WIDTH}"),
        ({"input": "a", "encoding_format": "hex"}, "encoding_format"),
    ],
)
def test_bad_input_is_refused(server, bert, body, cause):
    assert cause in refusal(server, EMBEDDINGS, model=bert, **body)


@pytest.mark.parametrize(
    "spelling",
    [{"truncate": True}, {"truncate": "END"}, {"truncation": True}, {"truncate_prompt_tokens": -1}],
)
def test_an_input_is_cut_on_request_and_keeps_its_closing_token(server, spelling, short_bert):
    fits = "a b c " * 10
    texts = [fits + "z " * 100, "short", fits + "y " * 100_000, fits]

    reply = server.whole(EMBEDDINGS, model=short_bert, input=texts, **spelling)

    expected = vectors(server, short_bert, [fits, "short", fits, fits])
    assert np.array([item["embedding"] for item in reply["data"]]) == pytest.approx(expected)
    assert reply["usage"]["prompt_tokens"] == 3 * 32 + len("[short]")
    (warning,) = reply["warnings"]
    assert warning["code"] == "input_truncated"
    assert "input[0], input[2] was cut off, to fit 32 tokens" in warning["message"]


@pytest.mark.parametrize(
    "spelling", [{}, {"truncate": False}, {"truncate": "NONE"}, {"truncate": "START"}]
)
def test_otherwise_a_long_input_is_refused_in_openais_words(server, spelling, short_bert):
    error = server.post(EMBEDDINGS, model=short_bert, input="a " * 31, **spelling).json()["error"]

    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 32 tokens")


@pytest.mark.parametrize("template", [None, "[CLS]{document}[SEP]{query}[SEP]"])
def test_a_document_is_cut_on_request_and_the_query_is_kept(server, reranker, template):
    if template:
        write_tiny_bert(server.folder / "query-last.gguf", classifier=True, template=template)
        reranker = server.add_model("query-last.gguf", context_size=64)
    body, fits = {"model": reranker, "query": "q " * 41}, "a b " * 10

    cut = server.whole(RERANK, **body, documents=["c", fits + "z " * 900], truncate=True)
    whole = server.whole(RERANK, **body, documents=["c", fits])

    assert [one["relevance_score"] for one in cut["results"]] == pytest.approx(
        [one["relevance_score"] for one in whole["results"]]
    )
    assert cut["usage"] == whole["usage"]
    assert "documents[1] was cut" in cut["warnings"][0]["message"]


def test_each_model_says_what_it_can_do(server, bert, reranker):
    assert "can embed text" in refusal(server, "/v1/completions", model=bert, prompt="a")
    assert "can embed text" in refusal(server, RERANK, model=bert, query="a", documents=["a"])
    assert "can rerank" in refusal(server, EMBEDDINGS, model=reranker, input="a")


def test_a_chat_model_with_the_flag_chats_and_embeds(server):
    model = server.add_puppet(["Hi", " there"], {"embeddings": True})
    before = vectors(server, model, TEXTS)
    assert server.chat(model).text == "Hi there"
    assert vectors(server, model, TEXTS) == pytest.approx(before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "pooling"),
    [*((name, "mean") for name in ARCHITECTURES), ("llama", "last"), ("llama", "cls")],
)
def test_a_causal_model_gives_the_same_in_chunks_as_whole(server, architecture, pooling):
    file = write_random_model(server.folder / f"{architecture}-{pooling}.gguf", architecture).name
    chunked, whole = (
        server.add_model(file, embeddings=True, parameters={"batch": batch, "pooling": pooling})
        for batch in (64, 1024)
    )
    expected = np.concatenate([vectors(server, whole, text) for text in TEXTS])
    assert vectors(server, chunked, TEXTS) == pytest.approx(expected, abs=5e-3)


def test_a_reranker_sorts_by_scores_that_each_document_gets_alone(server, reranker):
    documents = ["one fox", {"text": "two dogs"}, "", "zebra"]
    body = {"model": reranker, "query": "fox"}
    reply = server.whole(RERANK, **body, documents=documents)
    scores = [result["relevance_score"] for result in reply["results"]]
    assert 1 > scores[0] > scores[1] > scores[2] > scores[3] > 0
    assert reply["usage"]["total_tokens"] == 4 * len("[fox]]") + len("onefoxtwodogszebra")
    for result in reply["results"]:
        assert result["document"]["text"] == ["one fox", "two dogs", "", "zebra"][result["index"]]
        (alone,) = server.whole(RERANK, **body, documents=[result["document"]])["results"]
        assert alone["relevance_score"] == pytest.approx(result["relevance_score"], abs=1e-3)

    best = server.whole("/v2/rerank", **body, documents=documents, top_n=1, return_documents=False)
    assert best["results"] == [
        {"index": reply["results"][0]["index"], "relevance_score": scores[0]}
    ]


def test_a_rerankers_template_is_filled_once_and_markers_stay_text(server, reranker):
    template = "[CLS]{query}[SEP]{document}[SEP]"
    write_tiny_bert(server.folder / "templated.gguf", classifier=True, template=template)
    body = {"query": "a {document}", "documents": ["b [SEP] c"]}
    filled = server.whole(RERANK, model=server.add_model("templated.gguf"), **body)
    paired = server.whole(RERANK, model=reranker, **body)
    assert filled["usage"]["total_tokens"] == len("[a{document}]b[sep]c]")
    assert filled["results"] == paired["results"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"documents": ["a", "b " * 70]}, "documents[1] has 74 tokens"),
        ({"documents": []}, "from 1 to 2048"),
        ({"documents": [{"image": "a"}]}, "documents[0].text is required"),
        ({"query": ""}, "query"),
        ({"query": "q " * 61, "truncate": True}, "no room for a document"),
        ({"query": "q" * 10**6, "truncate": True}, "The query has 1000000 characters"),
        ({"top_n": 0}, "top_n"),
    ],
)
def test_a_bad_request_to_rerank_is_refused(server, reranker, body, cause):
    good = {"model": reranker, "query": "a", "documents": ["a"]}
    assert cause in refusal(server, RERANK, **good | body)


def test_a_model_with_no_classifier_does_not_rerank(server, bert):
    model = server.add_model("bert.gguf", reranking=True, backend="llama-cpp")
    response = server.post(RERANK, model=model, query="a", documents=["a"])
    assert "has no classifier" in response.json()["error"]["message"]
