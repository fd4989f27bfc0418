"""/api/chat and /api/generate."""

import json
from base64 import b64encode

import pytest

from tests.clients.agent import ANSWER, CITY, PARIS, QUESTION, RESULT, THOUGHT, add_agent
from tests.support import ollama
from tests.support.models.infill import CODE_FAMILIES
from tests.support.models.projector import picture, write_projector
from tests.support.models.puppet import CHATML, write_puppet
from tests.support.ollama import CHAT, GENERATE, chat, generate, refusal, warned
from tests.support.server import HELLO

pytestmark = pytest.mark.slow

WEATHER = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


@pytest.fixture(scope="module")
def talker(server):
    return server.add_puppet(["One", ", two", ", three."], {"context_size": 512})


@pytest.fixture(scope="module")
def agent(server):
    return add_agent(server)


def prompt_of(server, path, **body):
    return server.whole(path, **body, _debug_render_only=True)["_debug_info"]["rendered_template"]


def history(num_turns):
    turns = [("user", "assistant")[n % 2] for n in range(2 * num_turns + 1)]
    messages = [{"role": role, "content": f"text {n:03}"} for n, role in enumerate(turns)]
    return [{"role": "system", "content": "Be brief."}, *messages]


def test_a_chat_has_the_prompt_and_the_counts_of_openais_dialect(server, talker):
    reply, other = chat(server, f"{talker}:latest"), server.chat(talker)

    assert reply["message"] == {"role": "assistant", "content": "One, two, three."}
    assert (reply["done_reason"], reply["warnings"]) == ("stop", [])
    assert reply["prompt_eval_count"] == other.prompt_tokens
    assert reply["eval_count"] == other.completion_tokens


def test_keys_have_any_case_and_nulls_and_unused_fields_are_absent(server, talker):
    body = {"Model": talker, "MESSAGES": [{"Role": "User", "Content": "Hello", "images": None}]}
    body |= {"name": "", "system": "", "tools": [], "format": "", "options": {"stop": None}}

    reply = server.http.post(CHAT, content=json.dumps(body | {"Stream": False})).json()

    assert reply["prompt_eval_count"] == chat(server, talker)["prompt_eval_count"]
    assert reply["warnings"] == []


def test_options_take_effect_and_the_others_are_named(server, talker):
    cut = chat(server, talker, options={"num_predict": 2.9, "seed": -5, "num_gpu": 1, "numa": True})
    stopped = chat(server, talker, options={"stop": [", three"], "num_predict": -2})

    assert (cut["message"]["content"], cut["done_reason"]) == ("One, two", "length")
    assert "'options.num_gpu', 'options.numa'" in warned(cut)["field_ignored"]
    assert (stopped["message"]["content"], stopped["done_reason"]) == ("One, two", "stop")


def test_a_requests_stop_replaces_the_models_words_but_not_its_markers(server):
    script = ["One", " two", " three", "<|im_start|>", "leak"]
    model = server.add_puppet(script, {"stopwords": [" two", "<|im_start|>"]})

    assert generate(server, model)["response"] == "One"
    assert generate(server, model, options={"stop": ["zzz"]})["response"] == "One two three"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model": ""}, "model is required"),
        ({"stream": "false"}, "stream"),
        ({"format": "yaml"}, "format"),
        ({"format": {"type": 5}}, "schema"),
        ({"options": {"temperature": "0"}}, "options.temperature"),
        ({"options": {"stop": "a"}}, "options.stop"),
        ({"options": {"stop": ["a"] * 65}}, "--max-stops"),
        ({"think": "some"}, "think"),
        ({"think": True}, "does not support thinking"),
        ({"think": "low"}, "does not support thinking"),
        ({"top_logprobs": 21}, "top_logprobs"),
        *(({"keep_alive": value}, "keep_alive") for value in ("-1", "300", "1d", "", True, [])),
        ({"messages": [{"role": "user", "content": ["a"]}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "images": ["AAAA"]}]}, "messages[0].images[0]"),
        ({"messages": [{"role": "user", "content": "a" * 600}]}, "holds 512"),
        ({"messages": history(40), "truncate": False}, "holds 512"),
    ],
)
def test_a_bad_chat_is_a_400_with_a_text(server, talker, fields, words):
    assert words in refusal(server, CHAT, 400, **{"model": talker, "messages": HELLO} | fields)


def test_other_errors_have_the_status_and_the_words_that_clients_know(server, talker):
    (server.folder / "damaged.gguf").write_bytes(b"GGUF")

    assert "not found" in refusal(server, CHAT, 404, model="absent", messages=HELLO)
    assert "not found" in refusal(server, GENERATE, 404, model="absent", keep_alive=0)
    assert "damaged" in refusal(server, GENERATE, 500, model="damaged.gguf", prompt="Hi")
    assert "not support insert" in refusal(server, GENERATE, 400, model=talker, suffix="a")
    assert "raw" in refusal(server, GENERATE, 400, model=talker, prompt="a", raw=True, system="b")
    assert "context" in refusal(server, GENERATE, 400, model=talker, prompt="a", context=[10**9])
    assert (server.http.post(CHAT).status_code, server.http.get(CHAT).status_code) == (400, 405)


def test_a_tool_loop_needs_no_ids(server, agent):
    asked = chat(server, agent, [QUESTION], tools=WEATHER)
    (call,) = asked["message"]["tool_calls"]
    calling = {"role": "assistant", "tool_calls": [{"function": call["function"]}]}
    result = {"role": "tool", "content": RESULT}

    answered = chat(server, agent, [QUESTION, calling, result], tools=WEATHER)

    assert call["function"] == {"index": 0, "name": "weather", "arguments": PARIS}
    assert (asked["message"]["thinking"], asked["done_reason"]) == (THOUGHT, "stop")
    assert answered["message"]["content"] == ANSWER


def test_a_call_that_is_cut_short_is_not_sent(server, agent):
    reply = chat(server, agent, [QUESTION], tools=WEATHER, options={"num_predict": 7})

    assert "tool_calls" not in reply["message"]
    assert reply["done_reason"] == "length"
    assert "call_cut" in warned(reply)


def test_a_model_that_can_think_does_unless_its_yaml_or_the_request_says_no(server):
    template = (
        CHATML + "{% if enable_thinking %}<think>{% endif %}{{ reasoning_effort }}{# </think> #}"
    )
    usual = server.add_puppet(["Hi"], template=template)
    quiet = server.add_puppet(["Hi"], {"reasoning": {"disable": True}}, template=template)

    def ending(model, **think):
        return prompt_of(server, CHAT, model=model, messages=HELLO, **think).rpartition("\n")[2]

    assert (ending(usual), ending(quiet)) == ("<think>", "")
    assert (ending(usual, think=False), ending(quiet, think="high")) == ("none", "<think>high")


@pytest.mark.parametrize("format", ["json", {**CITY, "properties": {"city": {"const": "Paris"}}}])
def test_format_holds_also_for_a_model_that_skips_its_thinking(server, format):
    script = ['{"city": "Paris"}', " is the answer."]
    model = server.add_puppet(script, template=CHATML + "{# <think> </think> #}")

    reply = chat(server, model, format=format, options={"num_predict": 40})

    assert json.loads(reply["message"]["content"]) == PARIS


def test_many_repeats_of_a_token_still_end_with_a_last_frame(server):
    model = server.add_puppet(["a"], loop=True)

    reply = generate(server, model, options={"num_predict": 50}, logprobs=True, top_logprobs=2)

    assert (reply["response"], reply["done_reason"]) == ("a" * 50, "length")
    assert [len(entry["top_logprobs"]) for entry in reply["logprobs"]] == [2] * 50


def test_generate_is_a_chat_of_one_turn_unless_it_is_raw(server, talker):
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    body = {"model": talker, "prompt": "Hello"}

    templated = prompt_of(server, GENERATE, **body, system="Be brief.")

    assert templated == server.explain(talker, messages=messages)["prompt"]
    assert prompt_of(server, GENERATE, **body, raw=True, suffix="unused") == "Hello"
    assert "context" not in generate(server, talker, raw=True)


def test_a_suffix_fills_in_the_middle(server):
    family = CODE_FAMILIES["qwen"]
    model = server.add_puppet(["a, b", family.end, "leak"], vocab=family.vocab)
    shown = server.whole(ollama.SHOW, name=model)

    prompt = prompt_of(server, GENERATE, model=model, prompt="f(", suffix=")")

    assert prompt == "<|fim_prefix|>f(<|fim_suffix|>)<|fim_middle|>"
    assert generate(server, model, "f(", suffix=")")["response"] == "a, b"
    assert "insert" in shown["capabilities"]
    assert ".Suffix" in shown["template"]


def test_context_carries_an_exchange_on_and_loses_its_start_when_full(server, talker):
    first = generate(server, talker)
    second = generate(server, talker, "More", context=first["context"])
    prompt = prompt_of(server, GENERATE, model=talker, prompt="More", context=first["context"])
    body = {"model": talker, "prompt": "More", "context": first["context"] * 20}

    assert len(first["context"]) == first["prompt_eval_count"] + first["eval_count"]
    assert second["context"][: len(first["context"])] == first["context"]
    assert prompt.index("Hello") < prompt.index("One, two, three.") < prompt.index("More")
    assert "prompt_cut" in warned(ollama.both_ways(server, GENERATE, **body))
    assert "512" in refusal(server, GENERATE, 400, **body, truncate=False)


def test_images_reach_the_model_as_in_openais_dialect(server):
    weights = write_puppet(server.folder / "seer.gguf", ["A cat."])
    projector = write_projector(server.folder / "mmproj-seer.gguf", weights)
    model = server.add_model(weights.name, mmproj=projector.name)
    data = b64encode(picture()).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}

    def tokens(content, **fields):
        return server.explain(model, messages=[{"role": "user", "content": content, **fields}])[
            "tokens"
        ]

    def text(words):
        return {"type": "text", "text": words}

    first = generate(server, model, "What?", images=[data])
    second = generate(server, model, "And?", images=[data], context=first["context"])

    assert tokens("What?", images=[data]) == tokens([image, text("What?")])
    assert tokens("Is [img] it?", images=[data]) == tokens([text("Is "), image, text(" it?")])
    assert (first["response"], second["response"]) == ("A cat.", "A cat.")
    assert first["prompt_eval_count"] == len(tokens("What?", images=[data]))
    assert "vision" in ollama.listed(server)[f"{model}:latest"]["capabilities"]
    assert "vision" in server.whole(ollama.SHOW, model=model)["capabilities"]


def test_old_messages_are_dropped_with_a_warning(server, talker):
    reply = chat(server, talker, history(40))
    prompt = prompt_of(server, CHAT, model=talker, messages=history(40))

    assert reply["message"]["content"] == "One, two, three."
    assert f"oldest {81 - prompt.count('text ')} of the 82" in warned(reply)["messages_dropped"]
    assert prompt.startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n")
    assert "text 080" in prompt
    assert 128 < reply["prompt_eval_count"] <= 384
    assert chat(server, talker, history(3))["warnings"] == []


def test_a_small_num_ctx_drops_old_messages_but_refuses_nothing_that_fits(server, talker):
    small = {"options": {"num_ctx": 100}}

    shortened = chat(server, talker, history(5), **small)
    whole = chat(server, talker, history(5), **small, truncate=False)
    long = chat(server, talker, [{"role": "user", "content": "a" * 400}], **small)

    assert "num_ctx" in warned(shortened)["messages_dropped"]
    assert shortened["prompt_eval_count"] <= 100 < whole["prompt_eval_count"]
    assert long["warnings"] == whole["warnings"] == []


def test_explain_reads_these_bodies(server, talker):
    chatting = server.explain(talker, messages=history(40), options={"top_k": 3})
    asking = server.explain(talker, prompt="Hello", system="Be brief.")
    named = server.whole("/v1/explain?route=/api/generate", model=talker, prompt="Hello")

    assert (chatting["route"], asking["route"]) == (CHAT, GENERATE)
    assert chatting["settings"]["top_k"] == {"value": 3, "source": "request"}
    assert "messages_dropped" in warned(chatting)
    assert named["prompt"] == prompt_of(server, GENERATE, model=talker, prompt="Hello")


def test_the_log_and_the_metrics_count_these_requests(server):
    model = server.add_puppet(["Hi"])
    chat(server, model)

    server.wait_for_log(rf"path=/api/chat status=200 model={model} prompt_tokens=\d+")
    assert 'route="/api/chat"' in server.http.get("/metrics").text
