"""What a page takes its reader to have. `<!-- given: NAME -->` calls one with the models folder."""

import json
import shutil

import yaml

from tests.support.models.infill import CODE_FAMILIES
from tests.support.models.media import write_tiny_pipeline
from tests.support.models.puppet import byte_vocab, write_puppet
from tests.support.models.real_models import TEST_MODELS, smollm2_135m, smollm2_135m_checkpoint
from tests.support.server import podium
from tests.support.shared_data import chat_template


def add_installed(models, *names):
    """As `podium models install` would leave them, but downloaded only once on this machine."""
    installed = podium("models", "install", *names, "--models-path", TEST_MODELS)
    assert installed.returncode == 0, installed.stderr
    for name in names:
        record = f"._gallery_{name}.yaml"
        files = yaml.safe_load((TEST_MODELS / record).read_text(encoding="utf-8"))["files"]
        for file in {record, f"{name}.yaml", *(file["filename"] for file in files)}:
            (models / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(TEST_MODELS / file, models / file)


def all_minilm(models):
    add_installed(models, "all-minilm")


def ms_marco_minilm(models):
    add_installed(models, "ms-marco-minilm")


def a_model_that_sees(models):
    add_installed(models, "smolvlm-256m")


def speech_models(models):
    add_installed(models, "piper-ljspeech", "whisper-tiny")
    [file] = models.glob("*.onnx.json")
    voice = json.loads(file.read_bytes())
    voice["inference"] |= {"noise_scale": 0, "noise_w": 0}  # or it never says the same twice
    file.write_text(json.dumps(voice))


def a_checkpoint(models):
    (models.parent / "checkpoint").symlink_to(smollm2_135m_checkpoint())


def a_pipeline(models):
    write_tiny_pipeline(models / "my-pipeline")


def a_coder(models):
    write_puppet(models / "coder.gguf", ["a,", " b"], vocab=CODE_FAMILIES["qwen"].vocab)
    (models / "coder.yaml").write_text("name: coder\nparameters: {model: coder.gguf}")


def a_thinker(models):
    script = ["<think>", "17 + 25 = 42.", "</think>", "It is 42."]
    vocab = byte_vocab().with_user_defined("<think>", "</think>")
    template = chat_template("Qwen-Qwen3-0.6B")
    write_puppet(models / "thinker.gguf", script, vocab=vocab, template=template)
    (models / "thinker.yaml").write_text("name: thinker\nparameters: {model: thinker.gguf}")


def weights_for_the_team(models):
    folder = models.parent / "team" / "weights"
    folder.mkdir(parents=True)
    (folder / "support-bot.gguf").symlink_to(smollm2_135m())
