"""The prompt cache on disk, which outlives the worker. It knows no engine.

A prompt is stored as a chain of blocks, so a conversation that grows adds only its new blocks, and
prompts with a common prefix share theirs. The compute thread copies one block at a time to or from
the KV cache. Other threads do all the I/O.
"""
