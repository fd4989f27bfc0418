import json

import numpy as np
import pytest

from backends.protocol import worker_pb2 as pb
from backends.skeleton.errors import CannotLoad, MissingFile
from backends.whisper.backend import WhisperBackend
from gallery.errors import GalleryError
from gallery.importer.whisper import convert_whisper, mel_filters
from tests.support.models.media import needs, whisper_tiny


def inspect(path):
    return WhisperBackend().inspect(pb.LoadRequest(model=str(path)))


@pytest.mark.parametrize("name", ["base.en", "tiny", "", "."])
def test_a_name_that_the_library_would_download_is_a_missing_file(name):
    with pytest.raises(MissingFile, match="There is no file"):
        WhisperBackend().load(pb.LoadRequest(model=name), lambda: None)


@pytest.mark.parametrize("content", [b"", b"GGUF" + bytes(100), b"lmgg" + bytes(100)])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "model.bin").write_bytes(content)
    with pytest.raises(CannotLoad, match="not a Whisper model"):
        inspect(tmp_path / "model.bin")


@pytest.mark.slow
def test_a_whole_file_has_an_estimate_and_a_cut_one_is_refused(tmp_path):
    size = whisper_tiny().stat().st_size
    memory = inspect(whisper_tiny()).memory
    assert memory.weights_bytes == size < memory.cache_bytes < 4 * size
    with (cut := tmp_path / "cut.bin").open("wb") as file:
        file.write(whisper_tiny().read_bytes())
        for length in (size - 1, size // 2, 100_000, 20):
            file.truncate(length)
            with pytest.raises(CannotLoad, match="cut short"):
                inspect(cut)


class TestAgainstTransformers:
    pytestmark = needs("transformers")

    @pytest.mark.parametrize("num_bands", [80, 128])
    def test_the_mel_filters_are_whispers(self, num_bands):
        from transformers.audio_utils import mel_filter_bank

        theirs = mel_filter_bank(201, num_bands, 0, 8000, 16000, "slaney", "slaney")
        np.testing.assert_allclose(mel_filters(num_bands), theirs.T, atol=1e-7)


def test_a_checkpoint_of_another_kind_is_not_converted(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(GalleryError, match="model_type"):
        convert_whisper(tmp_path, tmp_path / "out.bin", lambda _: None)
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]
