import gguf
import pytest

from gallery.errors import GalleryError
from gallery.gguf_file import read_gguf
from tests.support.models.puppet import write_puppet


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("gguf") / "puppet.gguf", ["Hi"])


def test_it_reads_what_the_gguf_package_reads(path):
    reference = gguf.GGUFReader(path)
    fields = {key: one.contents() for key, one in reference.fields.items() if key[:5] != "GGUF."}

    whole, short = read_gguf(path, with_arrays=True), read_gguf(path)

    assert whole.metadata == fields
    assert short.metadata == {k: None if isinstance(v, list) else v for k, v in fields.items()}
    assert [(one.name, one.shape, one.type) for one in short.tensors] == [
        (one.name, tuple(one.shape), one.tensor_type) for one in reference.tensors
    ]


@pytest.mark.parametrize("length", [0, 3, 10, 24, 100, 1000])
@pytest.mark.parametrize("rest", [b"", b"\xff" * 4096])
def test_a_damaged_file_is_refused(path, tmp_path, length, rest):
    (damaged := tmp_path / "damaged.gguf").write_bytes(path.read_bytes()[:length] + rest)

    with pytest.raises(GalleryError, match="is not a GGUF file, or is damaged"):
        read_gguf(damaged)
