import json

import numpy as np
import pytest

from backends.skeleton.errors import CannotLoad, MissingFile
from tests.support.models.media import needs

pytestmark = needs("safetensors")


def find_weights(path):
    from backends.diffusers.weights import find_weights

    return find_weights(str(path))


def write(path, count, dtype=np.float32, name="weight"):
    from safetensors.numpy import save_file

    path.parent.mkdir(exist_ok=True)
    save_file({name: np.zeros(count, dtype)}, path)
    return path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": "FluxPipeline"}))
    return tmp_path


def test_each_part_is_counted_once_however_often_it_is_published(folder):
    write(folder / "unet/model-00001-of-00002.safetensors", 100)
    write(folder / "unet/model-00002-of-00002.safetensors", 20)
    write(folder / "unet/model.fp16.safetensors", 120, np.float16)
    write(folder / "unet/model.non_ema.safetensors", 120)
    write(folder / "vae/model.safetensors", 3)
    (folder / "vae/model.bin").write_bytes(bytes(1000))
    weights = find_weights(folder)
    assert (weights.num_parameters, weights.variant) == (123, None)


def test_a_folder_may_have_only_the_half_precision_files(folder):
    write(folder / "unet/model.fp16.safetensors", 120, np.float16)
    weights = find_weights(folder)
    assert (weights.num_parameters, weights.variant) == (120, "fp16")


def test_a_damaged_part_is_named(folder):
    part = write(folder / "unet/model.safetensors", 100)
    part.write_bytes(part.read_bytes()[:-1])
    with pytest.raises(CannotLoad, match=r"unet/model\.safetensors is cut short"):
        find_weights(folder)


def test_a_single_file_is_known_by_its_tensors(tmp_path):
    file = write(tmp_path / "xl.safetensors", 5, name="conditioner.embedders.0.weight")
    assert find_weights(file).pipeline == "StableDiffusionXLPipeline"


def test_what_is_no_pipeline_is_refused(tmp_path):
    with pytest.raises(CannotLoad, match=r"has no model_index\.json"):
        find_weights(tmp_path)
    with pytest.raises(MissingFile, match="does not exist"):
        find_weights(tmp_path / "absent")
