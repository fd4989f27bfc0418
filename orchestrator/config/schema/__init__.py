"""The keys that a model's YAML can have, with their types and descriptions."""
