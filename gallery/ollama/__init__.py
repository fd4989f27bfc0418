"""Ollama's formats: its names, manifests, store, registry and Modelfiles."""
