"""Continuous batching for any engine: the scheduler, the prefix cache and speculative drafts."""
