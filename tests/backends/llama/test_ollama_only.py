"""Files that only Ollama reads correctly are refused, and their ordinary kin are not."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest
import yaml

import gallery
from backends.llama.model.header import read_header
from backends.ollama_only import TRAPS
from backends.skeleton.errors import CannotLoad
from tests.support.models.miniature import write_miniature
from tests.support.models.puppet import save

EPSILON = {"gemma3.attention.layer_norm_rms_epsilon": 1e-6}
LLAMA3 = {"tokenizer.ggml.tokens": [*"x" * 128009, "<|eot_id|>"]}
CHARSMAP = "tokenizer.ggml.precompiled_charsmap"
RENAMED = {"gptoss": "gpt-oss", "qwen25vl": "qwen2vl", "olmo3": "olmo2", "glmocr": "glm4"}


def write_header(path, architecture, contents):
    """A key that holds a tuple is a tensor of that shape."""
    writer = gguf.GGUFWriter(path, architecture)
    for name, value in contents.items():
        if isinstance(value, tuple):
            writer.add_tensor(name, np.zeros(value, np.float32))
        else:
            kind = gguf.GGUFValueType
            writer.add_key_value(
                name, value, kind.ARRAY if name == CHARSMAP else kind.get_type(value)
            )
    save(writer)
    return path


def tensor(name, rows=1):
    return {name: (rows, 8)}


@pytest.mark.parametrize(
    ("architecture", "ollamas", "ordinary"),
    [
        *((name, {}, {}) for name in RENAMED),
        ("nemotron_h_moe", tensor("blk.1.ffn_latent_in.weight"), tensor("blk.1.ffn_latent_down")),
        ("gemma3", {}, EPSILON),
        ("gemma3", {}, {"general.type": "adapter"}),
        ("gemma3", EPSILON | tensor("v.blk.0.attn_q.weight"), EPSILON),
        ("gemma3", EPSILON | tensor("dense.0.weight"), EPSILON),
        (
            "gemma3n",
            tensor("token_embd.weight", 5) | tensor("per_layer_token_embd.weight", 4),
            tensor("token_embd.weight", 4) | tensor("per_layer_token_embd.weight", 4),
        ),
        ("gemma4", {"tokenizer.ggml.model": "llama"}, {"tokenizer.ggml.model": "gemma4"}),
        ("qwen3next", tensor("blk.0.ssm_dt"), tensor("blk.0.ssm_dt.bias")),
        ("qwen35moe", tensor("mtp.fc.weight"), tensor("blk.40.nextn.eh_proj.weight")),
        ("qwen3vl", {}, {"qwen3vl.rope.dimension_sections": [24, 20, 20, 0]}),
        (
            "mistral3",
            {"mistral3.rope.scaling.beta_fast": 32.0},
            {"mistral3.rope.scaling.yarn_beta_fast": 32.0},
        ),
        ("llama4", tensor("mm.linear_1.weight"), {}),
        ("lfm2", tensor("output_norm.weight"), tensor("token_embd_norm.weight")),
        ("laguna", tensor("blk.0.attn_g.weight"), tensor("blk.0.attn_gate.weight")),
        ("bert", {CHARSMAP: ["AAAA"]}, {CHARSMAP: b"\0\0\0"}),
        ("clip", {}, {"clip.vision.projector_type": "mlp"}),
        pytest.param(
            "llama", LLAMA3, LLAMA3 | {"tokenizer.ggml.pre": "llama-bpe"}, marks=pytest.mark.slow
        ),
    ],
)
def test_the_header_tells_the_two_apart(tmp_path, architecture, ollamas, ordinary):
    kin = RENAMED.get(architecture, architecture)

    with pytest.raises(CannotLoad, match=r"only Ollama reads.*`podium models install "):
        read_header(write_header(tmp_path / "ollamas", architecture, ollamas))
    assert read_header(write_header(tmp_path / "ordinary", kin, ordinary)).architecture == kin


@pytest.mark.parametrize(
    ("architecture", "key"),
    [("gemma3", "gemma3.rope.local.freq_base"), ("qwen35", "qwen35.vision.block_count")],
)
def test_a_miniature_that_would_load_is_refused_for_one_key(tmp_path, architecture, key):
    ordinary = write_miniature(tmp_path / "ordinary", architecture)
    ollamas = write_miniature(tmp_path / "ollamas", architecture, metadata={key: 10})

    assert read_header(ordinary).architecture == architecture
    with pytest.raises(CannotLoad, match=re.escape(key)):
        read_header(ollamas)


def test_each_name_to_install_is_in_the_gallery_or_is_a_repository():
    index = yaml.safe_load(Path(gallery.__file__).with_name("index.yaml").read_text())
    named = {name for trap in TRAPS for name in trap.instead.split() if "/" not in name}

    assert named <= {entry["name"] for entry in index}
