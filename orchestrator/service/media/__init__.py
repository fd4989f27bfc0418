"""Embedding, reranking, speech, transcription and images."""
