"""Ollama's Go templates: their functions, their data, and what they tell of a model."""
