"""Where a reply ends and what is cut from it. `chat` and `complete` check stream against whole."""

import pytest

from tests.support.models.puppet import CHATML, byte_vocab

PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | title }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


@pytest.fixture(scope="module")
def endless(server):
    return server.add_puppet(["la", "-di", "-da "], {"context_size": 64}, loop=True)


@pytest.mark.parametrize(
    "marker", ["<|endoftext|>", "<|end|>", "<|eot_id|>", "<end_of_turn>", "<|im_end|>"]
)
def test_each_familys_end_token_ends_the_reply(server, marker):
    vocab, template = byte_vocab().with_control(marker), CHATML.replace("<|im_end|>", marker)
    model = server.add_puppet(["Hi", marker, " leaked"], vocab=vocab, template=template)

    answer = server.chat(model)

    assert (answer.text, answer.finish_reason, answer.completion_tokens) == ("Hi", "stop", 2)


def test_an_end_that_closes_only_a_message_is_passed_though_the_file_names_it_the_eot(server):
    vocab = byte_vocab().with_control("<|end|>", "<|calls|>", "<|flush|>")  # Solar Open's
    model = server.add_puppet(
        ["Hm.", "<|end|>", "Hi", "<|flush|>", " leaked"],
        vocab=vocab.with_keys(eot_token_id="<|end|>"),
        template=CHATML.replace("<|im_end|>", "<|end|>"),
    )

    assert server.chat(model).text.endswith("Hi")


def test_a_plain_templates_next_label_ends_the_reply_beside_the_requests_stop(server):
    model = server.add_puppet(["Paris.", "\nUs", "er:", " next"], template=PLAIN_TEMPLATE)

    answer = server.chat(model, stop="END")

    assert (answer.text, answer.completion_tokens) == ("Paris.", 3)
    assert server.chat(model, stop="ris").text == "Pa"
    assert server.complete(model, "x").text == "Paris.\nUser: next"


def test_text_that_only_began_like_a_stop_word_is_released(server):
    model = server.add_puppet(["a <", "/e"], {"stopwords": ["</end>"]})

    assert server.chat(model).text == "a </e"
    assert server.chat(model, max_tokens=2).text == "a </e"


def test_a_character_spread_over_tokens_arrives_whole_or_not_at_all(server):
    model = server.add_puppet(["Hi ", *(bytes([byte]) for byte in "😀".encode())])

    assert server.chat(model).text == "Hi 😀"
    cut = server.chat(model, max_tokens=3)
    assert (cut.text, cut.finish_reason, cut.warning_codes) == ("Hi ", "length", ["character_cut"])


def test_a_stray_control_token_is_hidden_and_reported_but_can_be_a_stop(server):
    model = server.add_puppet(["One", "<|im_start|>", "user"])

    answer = server.chat(model)

    assert (answer.text, answer.warning_codes) == ("Oneuser", ["marker_dropped"])
    stopped = server.chat(model, stop="<|im_start|>user")
    assert (stopped.text, stopped.warnings) == ("One", [])


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_a_token_limit_gives_length(server, endless, limit):
    answer = server.chat(endless, **{limit: 5})

    assert (answer.text, answer.finish_reason) == ("la-di-da la-di", "length")


def test_with_no_limit_the_reply_runs_until_the_context_is_full(server, endless):
    answer = server.complete(endless, "x")

    assert (answer.finish_reason, answer.prompt_tokens + answer.completion_tokens) == ("length", 64)


def test_usage_stops_at_the_token_that_completed_the_stop(server, endless):
    assert server.complete(endless, "x", stop="da la").completion_tokens == 4


def test_ignore_eos_and_logit_bias_reach_the_sampler(server):
    model = server.add_puppet(["Hi"])

    assert server.chat(model, ignore_eos=True, max_tokens=4).completion_tokens == 4
    assert server.chat(model, logit_bias={str(ord("z")): 100}, max_tokens=3).text == "zzz"


def test_an_empty_reply_says_why(server):
    silent = server.chat(server.add_puppet([]))
    emptied = server.chat(server.add_puppet(["Hi"], {"cutstrings": ["Hi"]}))

    assert [(answer.text, answer.warning_codes) for answer in (silent, emptied)] == [
        ("", ["empty_reply"])
    ] * 2
    assert "<|endoftext|>" in silent.warnings[0]["message"]
    assert "cutstrings" in emptied.warnings[0]["message"]
    server.wait_for_log("The reply is empty")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"stopwords": ["42"]}, " AI: <note>hm</note>It is "),
        ({"cutstrings": ["(?s)<note>.*?</note>"]}, " AI: It is 42. END\n"),
        ({"extract_regex": [r"\d+", "END"]}, "42END"),
        ({"trimspace": [" AI:"], "trimsuffix": ["END"]}, "<note>hm</note>It is 42."),
        ({"template": {"reply_prefix": "Yes."}, "stopwords": [":"]}, "Yes. AI"),
    ],
)
def test_the_yamls_edits_apply_to_streams_too(server, config, expected):
    script = [" A", "I: <no", "te>hm</", "note>It is 4", "2. E", "ND\n"]

    assert server.chat(server.add_puppet(script, config)).text == expected


def test_a_bad_regex_is_skipped_with_its_line(server):
    answer = server.chat(server.add_puppet(["Hi there"], {"cutstrings": ["(", " there"]}))

    assert (answer.text, answer.warning_codes) == ("Hi", ["bad_regex"])
    assert ".yaml:2:" in answer.warnings[0]["message"]
