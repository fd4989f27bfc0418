"""Podium's own CPU kernels for llama.cpp: `csrc/` is their source, and `loader` turns them on."""
