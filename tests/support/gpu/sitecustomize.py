"""On PYTHONPATH, this gives an engine the GPUs of `tests.support.gpus`, once it is imported."""

import importlib
import os
import sys
from importlib.machinery import PathFinder

ENGINE, PATCH = (
    ("torch", "fake_gpu_torch")
    if "FAKE_GPU_TORCH" in os.environ
    else ("llama_cpp", "fake_gpu_device")
)


class AddGpus:
    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name == ENGINE else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_register(module):
                execute(module)
                importlib.import_module(PATCH).register()

            spec.loader.exec_module = execute_and_register
        return spec


sys.meta_path.insert(0, AddGpus())
