"""A GGUF file: its header, weights, vocabulary and recommended sampling."""
