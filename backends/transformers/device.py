"""Where the model runs, and with which kind of numbers, by the names that this backend offers."""

from backends.torch_device import choose_device, choose_dtype

__all__ = ["choose_device", "choose_dtype"]
