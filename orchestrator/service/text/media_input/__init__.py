"""The pictures and sounds of a conversation, from what the client sent to bytes for the worker."""
