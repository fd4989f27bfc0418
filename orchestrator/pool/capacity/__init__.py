"""Limits on what is loaded: the memory budget, eviction, cache growth and autoscaling."""
