"""A tiny random pipeline through the official client, from a YAML that names no backend."""

import base64
import io
import os

import openai
import pytest

from tests.support.models.media import files_under, needs, write_tiny_pipeline
from tests.support.server import running_server

pytestmark = needs("diffusers")

KEY = "secret"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Every place in which the server might write."""
    return tmp_path_factory.mktemp("i")


@pytest.fixture(scope="module")
def server(home):
    write_tiny_pipeline(home / "models" / "tiny")
    environment = os.environ | {"TMPDIR": str(home), "HOME": str(home)}
    with running_server(home / "models", "--api-keys", KEY, env=environment, cwd=home) as server:
        defaults = {"negative_prompt": "fog"}
        server.add_model("tiny", name="painter", step=2, cfg_scale=3, parameters=defaults)
        yield server


def generate(server, prompt="a cat", model="painter", size="64x64", n=1, format="b64_json", **more):
    return server.openai.with_options(api_key=KEY).images.generate(
        model=model, prompt=prompt, size=size, n=n, response_format=format, extra_body=more
    )


def png(server, *prompt, seed=1, **fields):
    return base64.b64decode(generate(server, *prompt, seed=seed, **fields).data[0].b64_json)


@pytest.mark.parametrize(("asked", "drawn"), [("128x64", (128, 64)), ("auto", (96, 96))])
def test_the_size_is_right(server, asked, drawn):
    from PIL import Image

    assert Image.open(io.BytesIO(png(server, size=asked))).size == drawn


def test_the_same_request_gives_the_same_image_and_each_setting_another(server):
    usual = png(server)
    assert png(server) == usual
    others = [
        png(server, seed=0),
        png(server, "a dog"),
        png(server, steps=3),
        png(server, cfg_scale=2),
        png(server, negative_prompt="blur"),
        png(server, negative_prompt=""),  # it turns the YAML's off
    ]
    assert len({usual, *others}) == 7
    assert png(server, step=3) == others[2]
    assert png(server, "a cat|blur") == others[4]


def test_each_of_several_images_can_be_drawn_again_from_its_seed(server):
    first, second = generate(server, n=2).data
    assert first.b64_json != second.b64_json
    assert png(server, seed=second.seed) == base64.b64decode(second.b64_json)


def test_a_url_needs_no_key_and_nothing_stays_on_disk(server, home):
    before = files_under(home)
    first, second = (generate(server, format="url", seed=1).data[0].url for _ in range(2))
    assert first != second
    assert first.startswith(f"{server.url}/generated-images/")
    assert server.http.get("/v1/models").status_code == 401
    response = server.http.get(first)
    assert (response.content, response.headers["content-type"]) == (png(server), "image/png")
    assert files_under(home) == before
    server.wait_for_log("generations status=200 model=painter")


def test_nothing_is_ignored_or_cut_in_silence(server):
    reply = generate(server, "a cat|blur", style="vivid", cfg_scale=1)
    assert [one["code"] for one in reply.warnings] == ["field_ignored", "negative_prompt_ignored"]
    with pytest.raises(openai.BadRequestError, match="102 tokens, but this model reads only 77"):
        generate(server, "a " * 100)


def test_the_yaml_gives_the_defaults(server):
    assert png(server) == png(server, "a cat|fog", steps=2, cfg_scale=3)


def test_a_prompt_can_be_counted_by_the_pipelines_tokenizer(server):
    def tokens(**fields):
        body = {"model": "painter", "content": "a cat", **fields}
        return server.http.post("/v1/tokenize", json=body, headers={"x-api-key": KEY}).json()

    assert tokens(add_special=True)["tokens"][1:-1] == tokens()["tokens"] != []
