"""Starts the servers that are compared, and sends them requests."""
