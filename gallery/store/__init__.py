"""The models folder on disk: its paths, its install records, and removal."""
