"""How much may be loaded: the memory budget, eviction, cache growth and autoscaling."""
