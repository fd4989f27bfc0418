"""The build backend of a stand-in for llama-cpp-python, which packs libraries and compiles nothing.

It runs in pip's build environment, so it imports only the standard library.
"""

import json
import os
import sys
import zipfile
from pathlib import Path

NAME = f"llama_cpp_python-{os.environ.get('STAND_IN_VERSION')}"
METADATA = "Metadata-Version: 2.1\nName: llama_cpp_python\nVersion: " + NAME.partition("-")[2]
WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n"


def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
    folder = Path(metadata_directory, f"{NAME}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_text(METADATA)
    return folder.name


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    with Path(os.environ["STAND_IN_CALLS"]).open("a") as calls:
        print(json.dumps(config_settings), file=calls)
    for_cuda = "cmake.define.GGML_CUDA" in config_settings
    fault = os.environ.get("STAND_IN_CUDA_FAULT") if for_cuda else None
    print("-- Could NOT find NCCL (missing: NCCL_LIBRARY)" + "\n-- Performing Test" * 20)
    print("[1/2] Building CXX object llama.o", flush=True)
    if fault == "compile":
        sys.exit("host_config.h:143: error: unsupported GNU version!" + "\nmore" * 50)
    print("[2/2] Linking CXX shared library libllama.so", flush=True)

    wheel = Path(wheel_directory, f"{NAME}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w") as files:
        for library in Path(os.environ["STAND_IN_LIBRARIES"]).iterdir():
            if not (fault == "load" and "ggml-base" in library.name):
                files.write(library, f"llama_cpp/lib/{library.name}")
        if for_cuda:
            files.writestr("llama_cpp/lib/libggml-cuda.so", "")
        for name, text in {"METADATA": METADATA, "WHEEL": WHEEL, "RECORD": ""}.items():
            files.writestr(f"{NAME}.dist-info/{name}", text)
    return wheel.name
