"""llama.cpp's own converter, as the reference for the importer."""

import subprocess
import sys

from bench.harness.peer import llama_cpp_source
from tests.support.models.media import needs
from tests.support.models.real_models import TEST_MODELS

_, needs_converter = needs("torch", "transformers")


def convert_with_llama_cpp(checkpoint, output, *options):
    script = llama_cpp_source(TEST_MODELS.parent) / "convert_hf_to_gguf.py"
    command = [sys.executable, "-B", script, checkpoint, f"--outfile={output}", *options]
    subprocess.run(command, check=True)
    return output
