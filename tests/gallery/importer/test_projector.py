"""The import of SmolVLM's family, which makes a text model and a projector."""

import numpy as np
import pytest
from gguf import GGUFReader

from gallery.errors import GalleryError
from gallery.importer.convert import convert
from gallery.install.model_files import fetch_repository
from gallery.store.removal import remove
from orchestrator.config.catalog import Catalog
from tests.gallery.sites import config, quietly, tree
from tests.gallery.tiny_checkpoint import CONFIG, random_weights, update_json, write_weights
from tests.support.llama_cpp_converter import convert_with_llama_cpp, needs_converter
from tests.support.models.gguf_metadata import read_metadata
from tests.support.models.real_models import checkpoint_of

TEMPLATE = "{% for m in messages %}<image>{% endfor %}"
VISION = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
LAYER = {"layer_norm1": (8,), "layer_norm2": (8,), "mlp.fc1": (12, 8), "mlp.fc2": (8, 12)}
LAYER |= {f"self_attn.{part}_proj": (8, 8) for part in ("q", "k", "v", "out")}


def vision_weights():
    parts = {f"encoder.layers.0.{name}": shape for name, shape in LAYER.items()}
    parts |= {"post_layernorm": (8,), "embeddings.patch_embedding": (8, 3, 4, 4)}
    shapes = {f"model.vision_model.{name}.weight": shape for name, shape in parts.items()}
    shapes |= {f"model.vision_model.{name}.bias": shape[:1] for name, shape in parts.items()}
    shapes["model.vision_model.embeddings.position_embedding.weight"] = (16, 8)
    shapes["model.connector.modality_projection.proj.weight"] = (64, 32)
    text = {name.replace("model.", "model.text_model."): w for name, w in random_weights().items()}
    return text | {name: np.ones(shape, np.float32) for name, shape in shapes.items()}


@pytest.fixture
def seeing(checkpoint):
    (checkpoint / "config.json").unlink()
    family = ["SmolVLMForConditionalGeneration"]
    update_json(
        checkpoint / "config.json", architectures=family, text_config=CONFIG, vision_config=VISION
    )
    update_json(checkpoint / "preprocessor_config.json", size={"longest_edge": 32})
    update_json(checkpoint / "chat_template.json", chat_template=TEMPLATE)
    write_weights(checkpoint / "model.safetensors", vision_weights())
    return checkpoint


def test_an_import_writes_the_model_and_its_projector(seeing, folder):
    update_json(seeing / "processor_config.json", image_processor={"size": {"longest_edge": 48}})
    convert(seeing, folder / "m.gguf", "q8_0", quietly)
    assert tree(folder) == ["m.gguf", "mmproj-m.gguf"]
    text, projector = (read_metadata(folder / name) for name in tree(folder))
    assert text["tokenizer.chat_template"] == TEMPLATE
    assert projector["clip.vision.projection_dim"] == text["llama.embedding_length"] == 64
    assert projector["clip.vision.preproc_image_size"] == 48


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"text_config": CONFIG | {"model_type": "gemma"}}, "text model is gemma"),
        ({"vision_config": VISION | {"hidden_act": "relu"}}, "activation relu"),
        ({"vision_config": VISION | {"num_hidden_layers": 2}}, r"layers\.1.*lacks it"),
        ({"scale_factor": 3}, "scale_factor of 3 for 4 patches"),
        ({"tie_word_embeddings": False}, r"lm_head\.weight.*lacks it"),
    ],
)
def test_a_refusal_comes_before_any_work(seeing, folder, changes, cause):
    update_json(seeing / "config.json", **changes)
    with pytest.raises(GalleryError, match=cause):
        convert(seeing, folder / "m.gguf", "f16", pytest.fail)
    assert tree(folder) == []


def test_another_projector_is_never_replaced(seeing, folder):
    (folder / "mmproj-m.gguf").write_text("mine")
    with pytest.raises(GalleryError, match=r"mmproj-m\.gguf"):
        convert(seeing, folder / "m.gguf", "f16", pytest.fail)
    assert [path.read_text() for path in folder.iterdir()] == ["mine"]


@pytest.mark.slow
def test_an_install_makes_repairs_and_removes_both_files(seeing, hub, installer, folder):
    hub.files = {path.name: path.read_bytes() for path in seeing.iterdir()}
    installer.install("owner/tiny", quietly)
    projector = folder / config(folder, "tiny")["mmproj"]
    assert read_metadata(folder / "tiny.gguf")["tokenizer.chat_template"] == TEMPLATE
    content = projector.read_bytes()
    projector.unlink()
    installer.install("owner/tiny", quietly)
    assert projector.read_bytes() == content
    remove("tiny", folder)
    assert tree(folder) == []


@pytest.mark.slow
def test_a_repository_in_a_yaml_is_imported_with_its_projector(seeing, hub, folder):
    hub.files = {path.name: path.read_bytes() for path in seeing.iterdir()}
    (folder / "m.yaml").write_text("name: m\nparameters: {model: hf://owner/tiny}")
    fetch_repository("owner/tiny@main", folder, quietly)
    projector = Catalog(folder).get("m").config.mmproj
    assert read_metadata(folder / projector)["clip.projector_type"] == "idefics3"


@pytest.mark.slow
@needs_converter
def test_smolvlms_projector_is_the_one_that_llama_cpp_converts(folder):
    source = checkpoint_of("smolvlm-256m")
    convert_with_llama_cpp(source, folder / "mmproj-theirs.gguf", "--mmproj", "--outtype=f16")
    convert(source, folder / "ours.gguf", "f16", quietly)

    def contents(name):
        file = GGUFReader(folder / f"mmproj-{name}.gguf")
        keys = {key: (f.types, f.contents()) for key, f in file.fields.items() if "clip." in key}
        return keys, {
            t.name: (t.tensor_type, [*t.shape], hash(t.data.tobytes())) for t in file.tensors
        }

    assert contents("ours") == contents("theirs")
