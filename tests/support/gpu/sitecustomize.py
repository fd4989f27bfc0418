"""On PYTHONPATH, this gives llama.cpp the GPUs of `tests.support.gpus`, once it is imported."""

import sys
from importlib.machinery import PathFinder


class AddGpus:
    def find_spec(self, name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name == "llama_cpp" else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_register(module):
                execute(module)
                import fake_gpu_device

                fake_gpu_device.register()

            spec.loader.exec_module = execute_and_register
        return spec


sys.meta_path.insert(0, AddGpus())
