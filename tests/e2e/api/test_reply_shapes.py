"""Replies and errors as OpenAI describes them."""

import pytest

from tests.support.openai_schema import assert_valid
from tests.support.server import CHAT, COMPLETIONS, HELLO


@pytest.fixture(scope="module")
def model(server):
    return server.add_puppet(["One", " two", " three"], {"context_size": 512})


def test_replies_match_openais_description(server, model):
    usage = {"stream_options": {"include_usage": True}}
    assert_valid(server.whole(CHAT, model=model, messages=HELLO), "CreateChatCompletionResponse")
    assert_valid(server.whole(COMPLETIONS, model=model, prompt="a"), "CreateCompletionResponse")
    assert_valid(server.http.get("/v1/models").json(), "ListModelsResponse")
    assert_valid(server.post(CHAT, model="other", messages=HELLO).json(), "ErrorResponse")
    for chunk in server.chunks(CHAT, model=model, messages=HELLO, n=2, **usage):
        assert_valid(chunk, "CreateChatCompletionStreamResponse")
    # The description has no schema for a completion's unfinished chunks.
    assert_valid(
        server.chunks(COMPLETIONS, model=model, prompt="a")[-1], "CreateCompletionResponse"
    )


def test_a_chat_stream_has_one_id_a_role_first_and_one_reason_last(server, model):
    chunks = server.chunks(CHAT, model=model, messages=HELLO)

    choices = [chunk["choices"][0] for chunk in chunks]
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert choices[0]["delta"]["role"] == "assistant"
    assert [choice["finish_reason"] for choice in choices] == [None] * (len(chunks) - 1) + ["stop"]
    assert chunks[-1]["warnings"] == []


def test_usage_comes_in_a_last_chunk_of_its_own_and_counts_a_cached_prompt(server, model):
    server.whole(COMPLETIONS, model=model, prompt="abcdef")

    *_, last = server.chunks(
        COMPLETIONS, model=model, prompt="abcdef", stream_options={"include_usage": True}
    )

    assert last["choices"] == []
    assert last["usage"] == {
        "prompt_tokens": 6,
        "completion_tokens": 4,
        "total_tokens": 10,
        "prompt_tokens_details": {"cached_tokens": 5},
    }


def test_each_prompt_gets_n_choices_and_is_counted_once(server, model):
    body = {"model": model, "prompt": ["a", "bc"], "n": 2, "echo": True, "max_tokens": 1}
    expected = ["aOne", "aOne", "bcOne", "bcOne"]

    whole = server.whole(COMPLETIONS, **body)
    streamed = [""] * 4
    for chunk in server.chunks(COMPLETIONS, **body):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]

    assert [(choice["index"], choice["text"]) for choice in whole["choices"]] == [
        *enumerate(expected)
    ]
    assert streamed == expected
    assert (whole["usage"]["prompt_tokens"], whole["usage"]["completion_tokens"]) == (3, 4)


def test_a_prompt_may_be_token_ids(server, model):
    assert server.complete(model, [104, 105], echo=True).text == "hiOne two three"
    assert len(server.whole(COMPLETIONS, model=model, prompt=[[1], [2]])["choices"]) == 2
    assert "99999" in server.refusal(COMPLETIONS, 400, model=model, prompt=[99999])["message"]


def test_an_unknown_model_is_a_404_that_lists_the_known_ones(server, model):
    error = server.refusal(CHAT, 404, model="gpt-4", messages=HELLO)

    assert error["code"] == "model_not_found"
    assert model in error["message"]


def test_a_prompt_beyond_the_context_is_a_400_with_both_numbers(server, model):
    error = server.refusal(COMPLETIONS, 400, model=model, prompt="x" * 600)

    assert error["code"] == "context_length_exceeded"
    assert "has 600 tokens" in error["message"]
    assert "holds 512" in error["message"]


def test_a_huge_prompt_is_refused_without_being_tokenised(server, model):
    error = server.refusal(COMPLETIONS, 400, model=model, prompt="x" * 2_000_000)

    assert "at least" in error["message"]


@pytest.mark.parametrize(
    ("fields", "param", "says"),
    [
        ({"messages": []}, "messages", "at least 1"),
        ({"messages": [{"content": "x"}]}, "messages[0].role", "required"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content", "5 was given"),
        (
            {"messages": [{"role": "user", "content": [{"type": "video_url"}]}]},
            "messages[0].content[0]",
            "not supported",
        ),
        ({"temperature": -1}, "temperature", "greater than or equal to 0"),
        ({"n": 1000}, "n", "128"),
        ({"stop": [1]}, "stop[0]", "string"),
        ({"logit_bias": {"99999": 1}}, None, "99999"),
        ({"modalities": ["audio"]}, "modalities", "not supported"),
    ],
)
def test_a_bad_field_is_named(server, model, fields, param, says):
    error = server.refusal(CHAT, 400, **{"model": model, "messages": HELLO} | fields)

    assert error["param"] == param
    assert says in error["message"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b'{"model": "\\u12"}', b'{"top_p": NaN}', b"[" * 100_000],
    ids=range(7),
)
def test_a_body_that_is_not_a_json_object_is_a_400(server, body):
    response = server.http.post(CHAT, content=body)

    assert response.status_code == 400
    assert "JSON" in response.json()["error"]["message"]


def test_an_unknown_field_is_a_warning_and_null_is_absent(server, model):
    answer = server.chat(model, temprature=1, stop=None, user="someone")

    assert answer.warning_codes == ["field_ignored"]
    assert "'temprature'" in answer.warnings[0]["message"]


def test_health_and_unknown_routes(server):
    assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert server.http.get("/v1/nothing").json()["error"]["code"] == "no_route"
    assert server.http.get(CHAT).status_code == 405


def test_timings_have_llama_servers_shape_and_agree_with_usage(server, model):
    whole = server.whole(COMPLETIONS, model=model, prompt="Timed once")
    *chunks, last = server.chunks(COMPLETIONS, model=model, prompt="Timed once")

    usage, timings = whole["usage"], whole["timings"]
    assert timings["cache_n"] + timings["prompt_n"] == usage["prompt_tokens"]
    assert timings["predicted_n"] == usage["completion_tokens"] == 4
    for phase, count in (("prompt", timings["prompt_n"]), ("predicted", 3)):
        assert timings[f"{phase}_per_token_ms"] * count == pytest.approx(timings[f"{phase}_ms"])
        assert timings[f"{phase}_per_token_ms"] * timings[f"{phase}_per_second"] == pytest.approx(
            1e3
        )
    assert not any("timings" in chunk for chunk in chunks)
    assert (last["timings"]["cache_n"], last["timings"]["prompt_n"]) == (
        usage["prompt_tokens"] - 1,
        1,
    )
