"""Tiny projectors with seeded random weights, which let a puppet or a miniature see or hear.

Each takes milliseconds over a picture. What a miniature then says depends on the pixels.

| Family     | Like     | A picture takes                                                |
| ---------- | -------- | -------------------------------------------------------------- |
| `idefics3` | SmolVLM  | 16 tokens for each of up to 5 tiles, with text between them    |
| `gemma3`   | Gemma 3  | 16 tokens that attend to each other, and text around them      |
| `qwen2vl`  | Qwen2-VL | a token for each 16 by 16 pixels, M-RoPE on `qwen3vl`, `qwen35` |
| `ultravox` | Ultravox | It hears instead.                                              |

`hunyuanvl` is much like `qwen2vl`, but one axis of its positions holds the picture's number.
`deepseek4v` pads a picture in front, by as much as its place in the prompt asks for.
"""

import io

import gguf
import numpy as np
from PIL import Image

from tests.support.models.gguf_metadata import read_metadata
from tests.support.models.puppet import save

WIDTH, HEADS = 32, 2
TILE, PATCH, MERGE = 64, 8, 2
MEL_BINS, AUDIO_POSITIONS, STACK = 16, 1500, 25


def write_projector(path, model, family="idefics3", *, seed=0, width=None, metadata=None):
    """For the GGUF file `model`. Another `width` than the model's makes one that does not fit."""
    keys = read_metadata(model)
    width = width or keys[f"{keys['general.architecture']}.embedding_length"]
    random = np.random.default_rng(seed)

    def matrix(*shape):
        return random.standard_normal(shape) * np.prod(shape[1:]) ** -0.5

    own_keys, tensors = FAMILIES[family](matrix, width)
    sense = "audio" if family == "ultravox" else "vision"
    tensors |= {f"{sense[0]}.blk.0.{name}": values for name, values in _block(matrix).items()}
    if sense == "audio":
        del tensors["a.blk.0.attn_k.bias"]
    sizes = {"embedding_length": WIDTH, "feed_forward_length": 2 * WIDTH, "block_count": 1}
    sizes |= {"attention.head_count": HEADS, "attention.layer_norm_epsilon": 1e-6}
    sizes |= {"projection_dim": width} | own_keys
    keys = {f"clip.{sense}.{key}": value for key, value in sizes.items()}
    keys["clip.projector_type"] = "qwen2vl_merger" if family == "qwen2vl" else family
    keys[f"clip.has_{sense}_encoder"] = True

    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    for key, value in (keys | (metadata or {})).items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        is_kernel = "conv1d" in name and name.endswith("weight")
        writer.add_tensor(name, values.astype(np.float16 if is_kernel else np.float32))
    save(writer)
    return path


def picture(seed=0, size=(96, 64), format="PNG", **options):
    """A file of large blocks in random colours."""
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(blocks).resize(size, Image.Resampling.NEAREST).save(file, format, **options)
    return file.getvalue()


def _block(matrix):
    shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_out"), (WIDTH, WIDTH))
    shapes |= {"ffn_up": (2 * WIDTH, WIDTH), "ffn_down": (WIDTH, 2 * WIDTH)}
    weights = {name: matrix(*shape) for name, shape in shapes.items()}
    weights |= {"ln1": np.ones(WIDTH), "ln2": np.ones(WIDTH)}
    biases = {f"{name}.bias": np.zeros(len(values)) for name, values in weights.items()}
    return {f"{name}.weight": values for name, values in weights.items()} | biases


def _vision(matrix):
    keys = {"image_size": TILE, "patch_size": PATCH}
    keys |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    return keys, {"v.patch_embd.weight": matrix(WIDTH, 3, PATCH, PATCH)}


def _siglip(matrix):
    keys, tensors = _vision(matrix)
    positions = {"v.position_embd.weight": matrix((TILE // PATCH) ** 2, WIDTH)}
    return keys | {"projector.scale_factor": MERGE}, tensors | positions


def _idefics3(matrix, width):
    keys, tensors = _siglip(matrix)
    tensors["mm.model.fc.weight"] = matrix(width, WIDTH * MERGE**2)
    return keys | {"preproc_image_size": 2 * TILE}, tensors


def _gemma3(matrix, width):
    keys, tensors = _siglip(matrix)
    tensors["mm.input_projection.weight"] = matrix(width, WIDTH).T.copy()
    return keys, tensors | {"mm.soft_emb_norm.weight": np.ones(WIDTH)}


def _qwen2vl(matrix, width):
    keys, tensors = _vision(matrix)
    merged = WIDTH * MERGE**2
    return keys, tensors | {
        "v.patch_embd.weight.1": matrix(WIDTH, 3, PATCH, PATCH),
        "mm.0.weight": matrix(merged, merged),
        "mm.0.bias": np.zeros(merged),
        "mm.2.weight": matrix(width, merged),
        "mm.2.bias": np.zeros(width),
    }


def _hunyuanvl(matrix, width):
    keys, tensors = _siglip(matrix)
    return keys | {"image_min_pixels": TILE**2, "image_max_pixels": 4 * TILE**2}, tensors | {
        "mm.pre_norm.weight": np.ones(WIDTH),
        "mm.0.weight": matrix(WIDTH, WIDTH, MERGE, MERGE),
        "mm.0.bias": np.zeros(WIDTH),
        "mm.2.weight": matrix(WIDTH, WIDTH, 1, 1),
        "mm.2.bias": np.zeros(WIDTH),
        "v.image_newline": matrix(WIDTH),
        "mm.model.fc.weight": matrix(width, WIDTH),
        "mm.model.fc.bias": np.zeros(width),
        "mm.image_begin": matrix(width),
        "mm.image_end": matrix(width),
        "mm.post_norm.weight": np.ones(width),
    }


def _deepseek4v(matrix, width):
    keys, tensors = _vision(matrix)
    return keys | {"projector.scale_factor": MERGE, "image_min_pixels": TILE**2}, tensors | {
        "mm.1.weight": matrix(width, WIDTH * MERGE**2),
        "mm.1.bias": np.zeros(width),
        "mm.2.weight": matrix(width, width),
        "mm.2.bias": np.zeros(width),
        "v.image_newline": matrix(width),
        **{f"v.token_embd.img_{name}": matrix(width) for name in ("start", "end", "pad")},
    }


def _ultravox(matrix, width):
    return {"num_mel_bins": MEL_BINS, "projector.stack_factor": STACK}, {
        "a.conv1d.1.weight": matrix(WIDTH, MEL_BINS, 3),
        "a.conv1d.1.bias": np.zeros((WIDTH, 1)),
        "a.conv1d.2.weight": matrix(WIDTH, WIDTH, 3),
        "a.conv1d.2.bias": np.zeros((WIDTH, 1)),
        "a.position_embd.weight": matrix(AUDIO_POSITIONS, WIDTH),
        "mm.a.norm_pre.weight": np.ones(WIDTH * STACK),
        "mm.a.mlp.1.weight": matrix(2 * WIDTH, WIDTH * STACK),
        "mm.a.norm_mid.weight": np.ones(WIDTH),
        "mm.a.mlp.2.weight": matrix(width, WIDTH),
    }


FAMILIES = {
    "idefics3": _idefics3,
    "gemma3": _gemma3,
    "qwen2vl": _qwen2vl,
    "hunyuanvl": _hunyuanvl,
    "deepseek4v": _deepseek4v,
    "ultravox": _ultravox,
}
