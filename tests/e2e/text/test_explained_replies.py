"""Where each setting came from, and what a reply with `include_explanation` tells of itself."""

import pytest

from tests.e2e.pool.test_external_backends import install_backend
from tests.support.server import CHAT, HELLO, podium, running_server

pytestmark = pytest.mark.slow

DEFAULTING = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are Tiny.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)
TWO_MODELS = """\
- name: first
  parameters: &base
    model: {file}
    temperature: 0
  stopwords: [one]
- name: second
  parameters:
    <<: *base
    top_k: 3
  options:
    - other:1
    - parallel:2
  stopwords:
    - ""
    -
    - two
  cutstrings:
    -
    - '\\[\\d\\]'
- name: nickname
  alias: second
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("explained")
    (root / "models").mkdir()
    backend = f"vllm:{install_backend(root / 'vllm')}"
    flags = ["--context-size", "300", "--no-cpu-kernels", "--prompt-cache", root / "cache"]
    with running_server(root / "models", *flags, "--external-grpc-backends", backend) as server:
        yield server


@pytest.fixture(scope="module")
def file(server):
    model = server.add_puppet(["Note: a", "[1]", "b", "[2]", " END"])
    lines = (server.folder / f"{model}.yaml").read_text().split()
    return lines[lines.index("model:") + 1]


def place(server, source):
    return source.removeprefix(f"{server.folder}/")


def test_flags_and_lines_are_named_as_sources(server, file):
    (server.folder / "two.yaml").write_text(TWO_MODELS.format(file=file))

    explained = server.explain("nickname", messages=HELLO)

    expected = {
        "context_size": "--context-size",
        "cpu_kernels": "--no-cpu-kernels",
        "prompt_cache": "--prompt-cache",
        "temperature": "two.yaml:4",
        "top_k": "two.yaml:9",
        "parallel": "two.yaml:12",
        "cutstrings[0]": "two.yaml:19",
    }
    assert {
        key: place(server, explained["settings"][key]["source"]) for key in expected
    } == expected
    assert place(server, explained["stop_sources"]["two"]) == "two.yaml:16"


def test_the_system_prompt_and_its_source(server, file):
    def system(config, *messages):
        server.add_model(file, name="told", **config)
        setting = server.explain("told", messages=[*messages, *HELLO])["settings"]["system_prompt"]
        return setting["value"], place(server, setting["source"])

    own, defaulting = {"role": "system", "content": "Mine"}, {"template": {"jinja": DEFAULTING}}
    go = {"template": {"chat": "{{.SystemPrompt}} {{.Input}}"}}
    assert system({}) == (None, "default")
    assert system({"system_prompt": "Unused"}) == (None, "default")
    assert system({"system_prompt": "Used"} | go) == ("Used", "told.yaml:5")
    assert system({"system_message": "Stored"}) == ("Stored", "told.yaml:5")
    assert system({"system_message": "Stored"}, own) == ("Mine", "request")
    assert system(defaulting, own) == ("Mine", "request")
    assert system(defaulting) == ("You are Tiny.", f"the template: {server.folder}/told.yaml:6")


def test_a_reply_tells_its_seed_its_cache_and_what_was_removed(server, file):
    edits = {"cutstrings": ["absent", r"\[\d\]"], "trimspace": ["Note:"], "trimsuffix": ["END"]}
    body = {"model": server.add_model(file, name="cut", **edits), "messages": HELLO}

    reply = server.post(CHAT, **body, include_explanation=True, seed=2**64 - 1).json()
    again = server.post(CHAT, **body, include_explanation=True).json()

    assert reply["choices"][0]["message"]["content"] == "ab"
    assert [
        (one["rule"], one["texts"], place(server, one["source"])) for one in reply["removed"]
    ] == [
        ("cutstrings[1]", ["[1]", "[2]"], "cut.yaml:3"),
        ("trimspace[0]", ["Note: "], "cut.yaml:10"),
        ("trimsuffix[0]", [" END"], "cut.yaml:12"),
    ]
    assert reply["explanation"]["seed"] == "18446744073709551615"
    assert again["explanation"]["seed"].isdecimal()
    assert again["cache"]["memory_tokens"] == again["timings"]["cache_n"] > 0
    assert not {"explanation", "removed", "cache"} & set(server.post(CHAT, **body).json())


@pytest.mark.parametrize("config", [{}, {"template": {"chat": "Q: {{.Input}}"}}])
def test_a_backend_with_no_tokenizer_is_explained_and_counted(server, config):
    model = server.add_model("talker", backend="vllm", stopwords=["\nUser:"], **config)
    messages = [{"role": "user", "content": "word " * 100}]

    explained = server.explain(model, messages=messages)
    counted = server.post("/v1/messages/count_tokens", model=model, messages=messages).json()

    assert "word word" in (explained["prompt"] or explained["messages"][0]["content"])
    assert explained["stop"] == ["\nUser:"]
    assert 100 < counted["input_tokens"] == explained["num_tokens"] < 150
    assert "usage_unknown" in [warning["code"] for warning in counted["warnings"]]
    assert (
        "Oh·hi"
        in podium("explain", model, "Oh hi", "--address", server.url.removeprefix("http://")).stdout
    )


def test_a_misspelt_parameters_is_no_duplicate_name(server, file):
    path = server.folder / "live.yaml"
    path.write_text(f"name: live\nparameters:\n  model: {file}\n")
    server.explain("live", messages=HELLO)
    path.write_text(path.read_text().replace("parameters", "paramters"))

    findings = server.post("/v1/backend/doctor", model="live").json()["findings"]

    (error,) = [finding for finding in findings if finding["severity"] == "error"]
    assert error["code"] == "broken_config"
    assert "paramters" in error["message"]
