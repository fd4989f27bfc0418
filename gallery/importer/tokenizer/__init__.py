"""Reads a checkpoint's tokenizer, for writing into a GGUF."""
