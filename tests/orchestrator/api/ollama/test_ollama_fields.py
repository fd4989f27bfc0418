import math
from base64 import b64encode

import gguf
import pytest

from orchestrator.api.ollama.descriptions import FILE_TYPE_NAMES, TENSOR_TYPE_NAMES
from orchestrator.api.ollama.fields import keep_alive_seconds
from orchestrator.api.ollama.messages import OllamaMessage, OllamaTool


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        *[(0, 0), ("0", 0), ("0s", 0), ("-0s", 0), (1.5, 1.5), ("300ms", 0.3), ("+.5s", 0.5)],
        *[("1h30m", 5400), ("1.5h", 5400), ("2000000us", 2), ("1000000000ns", 1)],
        *[(given, math.inf) for given in (-1, -0.5, "-1s", "-1h5m", 10**400, "9999999h")],
    ],
)
def test_keep_alive_is_seconds_or_a_go_duration(given, seconds):
    assert keep_alive_seconds(given) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        (b"RIFF\x24\x08\x00\x00WAVEfmt ", "audio"),
        (b"ID3\x04", "audio"),
        (b"\xff\xfb\x90\x64", "audio"),
        (b"\xff\xe3\x18\xc4", "audio"),
        (b"RIFF\x24\x08\x00\x00WEBPVP8 ", "image"),
        (b"\xff\xd8\xff\xe0", "image"),
        (b"\x89PNG", "image"),
    ],
)
def test_a_sound_among_the_images_is_told_by_its_first_bytes(start, kind):
    message = OllamaMessage(role="user", images=[b64encode(start).decode()]).to_message("m")

    assert [media.kind for media in message.media] == [kind]


def test_a_tools_schema_loses_only_the_nulls_that_are_no_values():
    properties = {"a": {"type": "string", "enum": None, "default": None, "minLength": 1}}
    function = {"name": "f", "parameters": {"required": None, "properties": properties}}

    tool = OllamaTool.model_validate({"function": function}).to_tool()

    assert tool.parameters == {
        "properties": {"a": {"type": "string", "default": None, "minLength": 1}}
    }


def test_quantizations_have_the_names_that_the_gguf_package_gives():
    for number, name in FILE_TYPE_NAMES.items():
        assert gguf.LlamaFileType(number).name in (f"MOSTLY_{name}", f"ALL_{name}")
    for number, name in TENSOR_TYPE_NAMES.items():
        assert gguf.GGMLQuantizationType(number).name == name
