"""LocalAI's keys that change what a request gets."""

import pytest

from tests.support.server import CHAT, HELLO

THINKS = ["<r>", "plan", "</r>", "42"]
PAIR = {"tag_pairs": [{"start": "<r>", "end": "</r>"}]}
SHOWS_SWITCHES = "{{messages[0].content}} {{enable_thinking}} {{reasoning_effort}}."


@pytest.fixture(scope="module")
def configure(server):
    """Edits one model's YAML, which needs no new worker."""
    name = server.add_puppet(THINKS, template=SHOWS_SWITCHES, after={"!": "plan"})
    (file,) = server.folder.glob("*.gguf")
    return lambda **config: server.add_model(file.name, name=name, **config)


def test_an_alias_shares_its_targets_worker_and_keeps_its_own_name(server, configure):
    target = configure()
    (server.folder / "alias.yaml").write_text(f"name: gpt-4\nalias: {target}\n")

    replies = [server.whole(CHAT, model=name, messages=HELLO) for name in ("gpt-4", target)]

    assert [reply["model"] for reply in replies] == ["gpt-4", target]
    assert {model.id for model in server.openai.models.list()} == {"gpt-4", target}
    assert len(server.workers()) == 1


@pytest.mark.parametrize(
    ("reasoning", "expected"),
    [
        (PAIR, ("plan", "42")),
        ({"thinking_start_tokens": "<r>"}, ("plan", "42")),
        (PAIR | {"strip_reasoning_only": True}, ("", "42")),
        (PAIR | {"disable": True}, ("", "<r>plan</r>42")),
    ],
)
def test_the_reasoning_block(server, configure, reasoning, expected):
    answer = server.chat(configure(reasoning=reasoning))

    assert (answer.reasoning, answer.text, answer.warnings) == (*expected, [])


@pytest.mark.parametrize(("off", "expected"), [(False, ("plan", "42")), (True, ("", "plan</r>42"))])
def test_a_tag_at_the_end_of_the_prompt_opens_reasoning_unless_that_is_off(
    server, configure, off, expected
):
    pairs = [{"start": "Think!", "end": "</r>"}]
    reasoning = {"tag_pairs": pairs, "disable_reasoning_tag_prefill": off}

    answer = server.chat(configure(reasoning=reasoning, template={"chat": "{{.Input}} Think!"}))

    assert (answer.reasoning, answer.text) == expected


def test_the_yaml_sets_thinking_and_a_request_overrules_it(server, configure):
    def prompt(model, **fields):
        return server.explain(model, messages=HELLO, **fields)["prompt"]

    assert prompt(configure(reasoning_effort="low")) == "Hello True low."
    model = configure(reasoning={"disable": True})
    assert prompt(model) == "Hello False ."
    assert prompt(model, reasoning_effort="high") == "Hello True high."


def test_the_yamls_grammar_holds_unless_the_request_has_one(server, configure):
    model = configure(grammar='root ::= "yes"')

    assert server.chat(model).text == server.complete(model, "Hello").text == "yes"
    assert server.chat(model, grammar='root ::= "no"').text == "no"


def test_a_bad_grammar_is_the_yamls_fault(server, configure):
    error = server.refusal(CHAT, 500, model=configure(grammar="root ::= ("), messages=HELLO)

    assert ".yaml:1: grammar cannot be used" in error["message"]


def test_a_model_whose_projector_is_missing_serves_text_and_refuses_images(server, configure):
    model = configure(mmproj="absent.gguf")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}

    answer = server.chat(model)
    error = server.refusal(CHAT, 400, model=model, messages=[{"role": "user", "content": [image]}])

    assert answer.text.endswith("42")
    assert "takes only text. There is no projector" in answer.warnings[0]["message"]
    assert error["param"] == "messages[0].content[0]"
    assert "There is no projector" in error["message"]


def test_a_backends_build_and_a_fraction_do_not_stop_a_model(server):
    config = {"backend": "cuda12-llama-cpp", "parameters": {"top_k": 0.95}}

    answer = server.chat(server.add_puppet(["Hi"], config))

    assert (answer.text, answer.warning_codes) == ("Hi", ["value_adjusted"])
    assert "parameters.top_k" in answer.warnings[0]["message"]
