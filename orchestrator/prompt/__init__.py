"""Chat templates: they turn a conversation into the exact text that a model reads. No I/O."""
