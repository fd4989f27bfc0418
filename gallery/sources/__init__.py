"""The sources of models: gallery indexes and the Hugging Face hub."""
