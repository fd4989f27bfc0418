import io
import json
import struct
import tarfile
import zipfile

import gguf
import pytest

from gallery.errors import GalleryError
from gallery.gguf_file import BLOCKS
from gallery.transfer.contents import fault_of
from tests.gallery.sites import WEIGHTS, gguf_of, host, model, publish, quietly, tree
from tests.support.models.media import ljspeech, whisper_tiny
from tests.support.models.puppet import write_puppet

SIGN_IN = b"\xef\xbb\xbf\n<!-- x -->\n<!DOCTYPE html>\n<title>Sign in</title>\nname: value"


def safetensors():
    header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, 64]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(64)


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a", "text")
    return buffer.getvalue()


def tarred(mode):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name in "ab":
            archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()[: 3 * tarfile.BLOCKSIZE]


WHOLE = {
    "m.gguf": gguf_of(bytes(64)),
    "m.SafeTensors": safetensors(),
    "m.onnx": b"\x08\x08\x3a\x04abcd\x42\x02\x10\x11",
    "m.zip": zipped(),
    "m.pt": zipped(),
    "m.tar": tarred("w"),
    "m.tar.gz": tarred("w:gz"),
    "m.tar.bz2": tarred("w:bz2"),
    "m.tar.xz": tarred("w:xz"),
    "m.json": b'{"a": [1, 2]}',
    "a/m.yaml": b"{a: [1, 2]}",
}


@pytest.fixture
def fault(tmp_path):
    def fault(name, content):
        (tmp_path / "file").write_bytes(content)
        return fault_of(tmp_path / "file", name)

    return fault


@pytest.mark.parametrize("name", WHOLE)
def test_only_the_whole_file_passes(fault, name):
    content = WHOLE[name]
    assert fault(name, content) is None
    for length in {*range(0, len(content), len(content) // 12 + 1), len(content) - 1}:
        assert fault(name, content[:length]), length


@pytest.mark.parametrize("name", [*WHOLE, "ggml-tiny.bin", "pytorch_model.bin"])
def test_what_a_host_sends_in_place_of_a_file_is_refused(fault, name):
    assert "sign-in page" in fault(name, SIGN_IN)
    assert "Git LFS" in fault(name, b"version https://git-lfs.github.com/spec/v1\noid sha256:0")
    assert fault(name, b"Access denied\n")


def test_files_of_other_kinds_pass(fault):
    assert fault("card.html", SIGN_IN) is None
    assert fault("chat.tmpl", b"<s>{{.Input}}") is None
    assert fault("__init__.py", b"") is None
    assert fault("voices.bin", bytes(range(256))) is None


@pytest.mark.slow
@pytest.mark.parametrize("find", [write_puppet, whisper_tiny, ljspeech])
def test_real_models_pass_and_their_halves_do_not(fault, tmp_path, find):
    path = write_puppet(tmp_path / "m.gguf", ["Hi"]) if find is write_puppet else find()
    content = path.read_bytes()
    assert fault_of(path, path.name) is None
    assert "incomplete" in fault(path.name, content[: len(content) // 2])


def test_the_sizes_of_blocks_are_those_of_the_gguf_package():
    assert {kind: gguf.GGML_QUANT_SIZES[kind] for kind in BLOCKS} == BLOCKS


@pytest.mark.parametrize(
    ("sent", "has_checksum", "says"),
    [
        (WEIGHTS[:128_000], False, "is incomplete: it has 128,000 bytes.* 256,000"),
        (SIGN_IN, False, "is a sign-in page"),
        (SIGN_IN, True, "is a sign-in page"),
    ],
    ids=["half", "page", "page-with-checksum"],
)
def test_an_install_of_such_a_file_fails_and_leaves_nothing(
    site, installer, folder, sent, has_checksum, says
):
    publish(site, model("m", host(site, "m.gguf") | ({} if has_checksum else {"sha256": ""})))
    site.served_instead["m.gguf"] = sent
    with pytest.raises(GalleryError, match=says):
        installer.install("m", quietly)
    assert tree(folder) == []


def test_a_sign_in_page_is_not_taken_for_a_config(site, installer):
    with pytest.raises(GalleryError, match="is a sign-in page"):
        installer.install(host(site, "m.yaml", SIGN_IN)["uri"], quietly)
