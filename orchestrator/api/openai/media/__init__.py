"""Embeddings, rerank, speech and images."""
