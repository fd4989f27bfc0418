"""Models and files for the tests of speech and images."""

import functools
import importlib.util
import io
import os
import string

import numpy as np
import pytest

from gallery.install.installer import install
from gallery.sources.index import find_entry
from tests.support.models.real_models import TEST_MODELS

# The container and the codec of each kind of file that people upload.
KINDS = {
    "wav": ("wav", "pcm_s16le"),
    "mp3": ("mp3", "libmp3lame"),
    "m4a": ("ipod", "aac"),
    "ogg": ("ogg", "libopus"),
    "webm": ("webm", "libopus"),
    "flac": ("flac", "flac"),
}


def needs(*modules):
    """Marks for tests of an extra. In CI a missing one is a failure."""
    missing = [name for name in modules if not importlib.util.find_spec(name)]
    reason = f"needs {', '.join(missing)}: make extras"
    skip = pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=reason)
    return [pytest.mark.slow, skip]


@functools.cache
def whisper_tiny():
    install(find_entry("whisper-tiny"), TEST_MODELS, lambda _: None)
    return TEST_MODELS / "ggml-whisper-tiny.bin"


@functools.cache
def ljspeech():
    install(find_entry("piper-ljspeech"), TEST_MODELS, lambda _: None)
    return TEST_MODELS / "en_US-ljspeech-medium.onnx"


def tone(seconds, rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(seconds * rate)) / rate)


def audio_file(samples, rate, kind="wav", layout="mono", **options):
    import av

    file = io.BytesIO()
    container_name, codec = KINDS[kind]
    with av.open(file, "w", container_name, container_options=options) as container:
        stream = container.add_stream(codec, 48_000 if codec == "libopus" else rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.float32([samples]), "flt", "mono")
        frame.rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file.getvalue()


def write_tiny_pipeline(folder):
    """Stable Diffusion with random weights: it draws noise that depends on all it is told."""
    import torch
    from diffusers import (
        AutoencoderKL,
        DDIMScheduler,
        StableDiffusionPipeline,
        UNet2DConditionModel,
    )
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {
        text: id for id, text in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])
    }
    text_config = CLIPTextConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
    )
    StableDiffusionPipeline(
        unet=UNet2DConditionModel(
            sample_size=12,
            block_out_channels=(8, 16),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            layers_per_block=1,
            cross_attention_dim=16,
            norm_num_groups=4,
        ),
        vae=AutoencoderKL(
            block_out_channels=(8,) * 4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            norm_num_groups=4,
        ),
        text_encoder=CLIPTextModel(text_config),
        tokenizer=CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
        scheduler=DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)


def files_under(folder):
    return {path for path in folder.rglob("*") if path.is_file()}
