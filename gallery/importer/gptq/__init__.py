"""Checkpoints that AutoGPTQ or GPTQModel has quantised. Only `settings` is free of NumPy."""
