"""Jinja chat templates: rendering one, probing what it can do, and adapting messages to it."""
